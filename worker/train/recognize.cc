// The job recognize.
#include "proto/params/recognize.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "proto/spec/struct_json.h"
#include "worker/train/jobs.h"
#include "worker/train/losses/loss_type.h"
#include "worker/train/scorer.h"

namespace cairn::train {

absl::Status RunRecognize(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::Recognize>());
  CAIRN_ASSIGN_OR_RETURN(
      Scorer scorer,
      Scorer::Open(job, params.checkpoint, params.model,
                   {params.features, params.corpus, params.scores}, params.trust_code));
  const Description& description = scorer.description();
  if (description.loss_type().search == nullptr) {
    return Invalid("recognition needs a model trained with the loss `ctc`, and this one's is `",
                   description.loss_name(), "`; train on with ctc through `start_from`");
  }
  CAIRN_RETURN_IF_ERROR(scorer.UsePrior(
      {params.prior_features, params.prior_corpus, params.prior_scores}, params.prior_scale));
  const Json search = params::ToJson(params.search);
  for (const auto& [name, value] : search.items()) {
    if (value.is_null() || name == "type" || name == "size" ||
        std::ranges::count(description.loss_type().search_options, name) > 0)
      continue;
    return Invalid("search: `", name, "` does not apply to a model with the loss `",
                   description.loss_name(), "`; leave it out");
  }
  std::vector<std::string> lines(scorer.dataset().size());
  CAIRN_RETURN_IF_ERROR(scorer.ForEachBatch(
      nullptr, [&](const auto& pieces, const data::Batch& batch, const ModelOutput& output) {
        const std::vector<std::vector<int32_t>> found = description.loss_type().search(
            {description, scorer.model(), scorer.exported(), output, search, batch.ids});
        for (int64_t row = 0; row < batch.size(); ++row) {
          const Json line = {{"id", batch.ids[row]},
                             {"text", description.vocabulary.Decode(found[row])}};
          lines[pieces[row].sequence] =
              line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
        }
        return absl::OkStatus();
      }));
  absl::PrintF("recognised %d utterances\n", lines.size());
  return WriteFileAtomically("hypotheses.jsonl", absl::StrJoin(lines, ""));
}

}  // namespace cairn::train
