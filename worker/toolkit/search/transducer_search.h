// From a transducer's scores to labels. On each frame a path takes any number of labels, and then
// the blank, which leads to the next frame.
//
// A batch's sequences are searched together. Each goes through its frames at its own pace, and each
// call of the scorer serves all that are unfinished.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "worker/toolkit/search/prefix_tree.h"
#include "worker/toolkit/search/text_scorer.h"
#include "worker/toolkit/search/transcript.h"

namespace cairn::search {

struct TransducerQuery {
  int64_t sequence;
  int64_t frame;
  int32_t prefix;  // The labels so far.
};

// Gives [query, output]: the log probability of each label and of the blank. The search reads them
// until its next call. Failures are exceptions, which the search passes on.
using TransducerScorer =
    std::function<std::span<const float>(const PrefixTree&, std::span<const TransducerQuery>)>;

struct TransducerOptions {
  int32_t blank;
  // After so many labels a path must take the blank, or a poor model might never leave its frame.
  int64_t max_labels_per_frame;

  // The rest is for beam search.
  TextScorer* text = nullptr;
  // What the transducer expects without hearing anything. Its labels' scores are taken away, times
  // the scale.
  TransducerScorer internal_lm;
  float internal_lm_scale = 0;
};

// Its score is for all the paths that the search found for it.
struct TransducerHypothesis : Transcript {
  // Whether one of those paths reached `max_labels_per_frame` while a label was still its best
  // output.
  bool was_cut_short = false;
};

// Takes the best output at each step. `frames` has each sequence's length.
std::vector<TransducerHypothesis> GreedyTransducerSearch(std::span<const int64_t> frames,
                                                         const TransducerScorer& scorer,
                                                         const TransducerOptions& options);

// Keeps the `beam_size` best prefixes after each frame, and sums the paths that spell the same.
// Gives each sequence's last beam, best first. Those that end inside a lexicon's word are left out,
// unless all do.
std::vector<std::vector<TransducerHypothesis>> TransducerBeamSearch(
    std::span<const int64_t> frames, const TransducerScorer& scorer,
    const TransducerOptions& options, int64_t beam_size);

}  // namespace cairn::search
