// From the scores of a model that gives one output for each frame to labels: CTC, or an HMM.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "worker/toolkit/search/text_scorer.h"
#include "worker/toolkit/search/transcript.h"

namespace cairn::search {

// One sequence's scores, frame by frame. They are logarithms, and none is NaN or +infinity.
struct FrameScores {
  std::span<const float> values;
  int64_t outputs;

  int64_t frames() const { return std::ssize(values) / outputs; }
  std::span<const float> operator[](int64_t frame) const {
    return values.subspan(frame * outputs, outputs);
  }
};

// How outputs spell labels. A path stays on each of a label's states for one frame or more.
struct FrameTopology {
  int32_t filler = -1;  // The output for CTC's blank or an HMM's silence, or -1.
  // For CTC, a label that is repeated needs a blank before it, and all paths that spell the same
  // are summed. For an HMM only the best counts, since a sum would favour labels said twice.
  bool is_ctc = true;
  // Where a path may be on the filler, besides its two ends. Words are a lexicon's.
  enum class Pauses { kNowhere, kBetweenWords, kBetweenLabels };
  Pauses pauses = Pauses::kBetweenLabels;
  int32_t states_per_label = 1;  // The output for state S of label L is L times this, plus S.
  float loop_score = 0;
  float forward_score = 0;
};

struct FrameBeamOptions {
  int64_t size = 16;  // The prefixes that are kept after each frame.
  // A prefix that is further behind the best is dropped too.
  float threshold = -kImpossible;
  int64_t transcripts = 1;  // The most that are wanted.
};

// The best output of each frame, without repeats and blanks.
Transcript GreedyCtcSearch(const FrameScores& scores, int32_t blank);

// Gives at least one transcript, best first. With a beam that never overflows, the search is exact.
// If no prefix in the last beam ends with a whole word of the lexicon, the transcripts end with
// labels that have no word.
std::vector<Transcript> FrameBeamSearch(const FrameScores& scores, const FrameTopology& topology,
                                        const FrameBeamOptions& options, TextScorer& text);

// Sets the probability in each mark of a transcript from those searches: the label's share of the
// frame on which it scores highest.
void AddProbabilities(const FrameScores& scores, const FrameTopology& topology,
                      Transcript& transcript);

}  // namespace cairn::search
