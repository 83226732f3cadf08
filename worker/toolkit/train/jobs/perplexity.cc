// The job perplexity, once cairn-task has found that its `lm` is a checkpoint.
#include "proto/params/text/perplexity.h"

#include <algorithm>
#include <numbers>

#include "storage/formats/text/text_file.h"
#include "worker/toolkit/data/sets/sentences.h"
#include "worker/toolkit/ngram/perplexity.h"
#include "worker/toolkit/train/device/runtime.h"
#include "worker/toolkit/train/inference/neural_lm.h"
#include "worker/toolkit/train/jobs/jobs.h"

namespace cairn::train {

absl::Status RunPerplexity(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::Perplexity>());
  if (!std::holds_alternative<params::WordsLabels>(params.labels))
    return Invalid("labels: a neural model's checkpoint has its own; leave them out");
  CAIRN_ASSIGN_OR_RETURN(const at::Device device, StartRuntime(job.cpus(), job.gpus()));
  CAIRN_ASSIGN_OR_RETURN(const auto lm, NeuralLm::Load(params.lm, device, params.trust_code));

  // This many are enough to fill each batch with sentences of similar length.
  constexpr size_t kSentencesAtOnce = 4096;
  ngram::PerplexityTotals totals;
  std::vector<std::vector<int32_t>> waiting;
  const auto score_waiting = [&] {
    for (const double score : lm->ScoreSentences(waiting))
      totals.of_known += score / std::numbers::ln10;
    waiting.clear();
  };
  std::string first_unknown;
  CAIRN_RETURN_IF_ERROR(
      data::ForEachSentence(params.text, [&](std::string_view id, std::string_view text) {
        std::vector<std::string> unknown;
        std::vector<int32_t>& labels = waiting.emplace_back(lm->vocabulary().Encode(text, unknown));
        std::erase(labels, data::kUnknownLabel);
        if (totals.unknown == 0 && !unknown.empty())
          first_unknown = absl::StrCat("'", unknown[0], "' in ", id);
        ++totals.sentences;
        totals.words += std::ssize(formats::SplitWords(text));
        totals.known += std::ssize(labels);
        totals.unknown += std::ssize(unknown);
        if (waiting.size() == kSentencesAtOnce) score_waiting();
        return absl::OkStatus();
      }));
  score_waiting();
  if (totals.unknown > 0) {
    absl::PrintF(
        "warning: %d characters or words have no label, such as %s, so the perplexity is that of "
        "the text without them\n",
        totals.unknown, first_unknown);
  }
  return totals.Report(job);
}

}  // namespace cairn::train
