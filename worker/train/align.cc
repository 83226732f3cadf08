// The job align.
#include "proto/params/align.h"

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "storage/formats/hdf.h"
#include "worker/train/jobs.h"
#include "worker/train/losses/loss_type.h"
#include "worker/train/paths.h"
#include "worker/train/scorer.h"

namespace cairn::train {

absl::Status RunAlign(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::Align>());
  CAIRN_ASSIGN_OR_RETURN(Scorer scorer,
                         Scorer::Open(job, params.checkpoint, params.model,
                                      {params.features, params.corpus}, params.trust_code));
  const Description& description = scorer.description();
  if (description.loss_type().topology == nullptr) {
    return Invalid(
        "aligning needs a model trained with the loss `ctc` or `full_sum`, which says how one "
        "output for each frame spells labels, and this one's is `",
        description.loss_name(), "`; train on with ctc through `start_from`");
  }
  CAIRN_RETURN_IF_ERROR(scorer.UseCtcOutput());
  data::Targets targets(description.vocabulary);
  if (description.vocabulary.ToJson()["type"] == "classes") {
    CAIRN_ASSIGN_OR_RETURN(targets,
                           data::Targets::FromClasses(scorer.dataset(), params.stream, {}));
    if (targets.class_names() != description.vocabulary.labels())
      return Invalid("features: its classes are not the model's");
  } else if (params.stream != "classes") {
    return Invalid("stream: this model's labels come from the transcripts; leave it out");
  }
  CAIRN_RETURN_IF_ERROR(
      scorer.UsePrior({params.prior_features, params.prior_corpus}, params.prior_scale));
  const std::vector<std::string> outputs = description.OutputNames();
  CAIRN_ASSIGN_OR_RETURN(
      const auto file, formats::HdfWriter::Create("alignments.hdf",
                                                  {std::ssize(outputs), /*sparse=*/true, outputs}));
  const Topology topology = description.loss_type().topology(description);
  int64_t left_out = 0;
  CAIRN_RETURN_IF_ERROR(scorer.ForEachBatch(
      &targets, [&](const auto&, const data::Batch& batch, const ModelOutput& output) {
        if (!batch.unknown_labels.empty()) {
          return Invalid(
              "a transcript has '", batch.unknown_labels[0],
              "', for which the model has no output; exclude such utterances from the corpus");
        }
        const std::vector<std::vector<int32_t>> paths = BestPaths(topology, output, batch);
        for (int64_t row = 0; row < batch.size(); ++row) {
          if (!paths[row].empty()) {
            CAIRN_RETURN_IF_ERROR(file->Add(batch.ids[row], paths[row]));
            continue;
          }
          ++left_out;
          absl::PrintF("warning: '%s' is left out: no path of %d frames spells its %d labels\n",
                       batch.ids[row], output.lengths[row], batch.targets[row].size());
        }
        return absl::OkStatus();
      }));
  if (left_out == scorer.dataset().size())
    return Invalid("every utterance is too short for its labels");
  CAIRN_RETURN_IF_ERROR(file->Commit());
  return job.ReportValue("left_out", left_out);
}

}  // namespace cairn::train
