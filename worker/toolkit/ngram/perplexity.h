// The results of a `perplexity` job, for n-gram and neural models alike.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "worker/toolkit/job/job.h"

namespace cairn::ngram {

// Tokens are what the model predicts: words or labels.
struct PerplexityTotals {
  absl::Status Report(job::Job& job) const {
    const auto per = [&](double log10_sum, int64_t count) {
      return std::pow(10.0, -log10_sum / static_cast<double>(count + sentences));
    };
    const double all = of_known + of_unknown;
    const double perplexity = per(all, known + scored_unknown);
    absl::PrintF("perplexity %.2f on %d sentences of %d words; %d unknown\n", perplexity, sentences,
                 words, unknown);
    for (const auto& [name, value] :
         {std::pair<const char*, job::Json>("perplexity", perplexity),
          {"log10_probability", all},
          {"unknown_words", unknown},
          {"known_perplexity", per(of_known, known)},
          {"word_perplexity", std::min(per(all, words), std::numeric_limits<double>::max())},
          {"words", words}}) {
      CAIRN_RETURN_IF_ERROR(job.ReportValue(name, value));
    }
    return absl::OkStatus();
  }

  int64_t sentences = 0;
  int64_t words = 0;
  int64_t known = 0;  // Tokens, without the sentences' ends.
  int64_t unknown = 0;
  int64_t scored_unknown = 0;  // A neural model has no output for them.
  double of_known = 0;         // Sums of log10 probabilities. This one has the sentences' ends.
  double of_unknown = 0;
};

}  // namespace cairn::ngram
