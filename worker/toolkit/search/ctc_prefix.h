// CTC's probability that a transcript starts with certain labels (Watanabe et al., 2017).
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace cairn::search {

class CtcPrefix {
 public:
  // The empty prefix. `scores` [frame, output] are log probabilities, and must outlive it.
  CtcPrefix(std::span<const float> scores, int64_t outputs, int32_t blank);

  // The log probability of all transcripts that start with this prefix and then `label`. For the
  // blank, it is that of the prefix as a whole transcript.
  double ScoreOf(int32_t label) const;
  CtcPrefix Extended(int32_t label) const;

 private:
  int64_t frames() const { return std::ssize(on_blank_) - 1; }
  double Score(int64_t frame, int32_t label) const { return scores_[frame * outputs_ + label]; }
  // A repeated label needs a blank before it.
  const std::vector<double>& PathsBefore(int32_t label) const {
    return label == last_ ? on_blank_ : on_either_;
  }

  std::span<const float> scores_;
  int64_t outputs_;
  int32_t blank_;
  int32_t last_ = -1;
  // For each number of frames from 0, the paths that spell the prefix: those that end on a blank,
  // and all of them.
  std::vector<double> on_blank_;
  std::vector<double> on_either_;
};

}  // namespace cairn::search
