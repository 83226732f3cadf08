// Beam search that adds one label at a time, as an attention decoder needs it.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "worker/toolkit/search/text_scorer.h"
#include "worker/toolkit/search/transcript.h"

namespace cairn::search {

// A prefix, by how it arose from one of the call before.
struct LabelExtension {
  int64_t sequence = 0;
  int64_t parent = 0;  // A place in that call's list. In the first call, it is the sequence.
  int32_t label = 0;   // In the first call, the end label, which also marks the start.
};

// Gives the log probabilities [prefix, output] of what follows each prefix; none may be NaN. The
// prefixes of a call are equally long, and ordered by sequence. A sequence that is absent from one
// call is absent from the later ones.
using NextLabelScores = std::function<std::vector<float>(std::span<const LabelExtension>)>;

struct LabelSearchOptions {
  int64_t outputs = 0;
  int32_t end = 0;        // The output that ends a transcript. To CTC it is the blank.
  int64_t beam_size = 1;  // 1 is greedy search.
  // A transcript's score is divided by its length, the end included, to this power.
  double length_exponent = 0;
  double ctc_weight = 0;  // The decoder has the rest. Below 1.
  TextScorer* text = nullptr;
  // What the decoder expects without hearing anything. It is taken away, times the scale.
  NextLabelScores internal_lm;
  float internal_lm_scale = 0;
};

struct LabelSearchInput {
  int64_t max_length = 0;
  std::span<const float> ctc_scores;  // Log probabilities [frame, output], if CTC has a weight.
};

// The best transcript. Its labels are without the end, and its marks have no frames. If none ends
// with a whole word of the lexicon, it ends with labels that have no word.
struct LabelSearchResult : Transcript {
  std::vector<Transcript> runners_up;  // Others that have ended, best first.
};

// Searches all sequences together, with one call of `score_next` for each step.
std::vector<LabelSearchResult> SearchLabels(std::span<const LabelSearchInput> inputs,
                                            const LabelSearchOptions& options,
                                            const NextLabelScores& score_next);

}  // namespace cairn::search
