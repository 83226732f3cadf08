// From a CTC model's scores to labels.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace cairn::search {

// One sequence's scores, frame by frame; higher is better.
struct FrameScores {
  std::span<const float> values;
  int64_t outputs;
  int64_t blank = outputs - 1;

  int64_t frames() const { return std::ssize(values) / outputs; }
  std::span<const float> operator[](int64_t frame) const {
    return values.subspan(frame * outputs, outputs);
  }
};

// The best output of each frame, without repeats and blanks.
std::vector<int32_t> GreedySearch(const FrameScores& scores);

// The labels whose paths have the highest sum, among the `beam_size` best prefixes of each frame.
// The scores are logarithms.
std::vector<int32_t> PrefixBeamSearch(const FrameScores& scores, int64_t beam_size);

}  // namespace cairn::search
