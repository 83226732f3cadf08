// Runs a model over long sequences in overlapping windows, since attention's time and memory grow
// with the square of the length.
#pragma once

#include <functional>
#include <optional>

#include "worker/toolkit/train/model.h"

namespace cairn::train {

class Windows {
 public:
  // It gives contiguous scores on the CPU.
  using Run = std::function<ModelOutput(const data::Batch&)>;

  Windows(const Description& description, bool is_exported, Run run);

  // A batch of short sequences is passed on as it is. Any other has no further outputs.
  ModelOutput Score(const data::Batch& batch);

 private:
  class Sequence;

  // These give [time, output].
  at::Tensor RunOn(const Sequence& sequence, int64_t start, int64_t frames) const;
  at::Tensor ScoreSequence(const Sequence& sequence);
  std::optional<at::Tensor> ScoreInWindows(const Sequence& sequence, int64_t stride) const;
  // The input frames for each output frame, or 0 if there is no such number.
  int64_t MeasureStride(const Sequence& sequence) const;

  const Run run_;
  const int64_t dim_;
  const bool takes_samples_;
  const int64_t unit_;  // Lengths are stated for frames of 10 ms. Of a waveform, that is so many.
  const int64_t longest_whole_;
  std::optional<int64_t> stride_;
};

}  // namespace cairn::train
