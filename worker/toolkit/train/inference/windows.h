// Runs a model over long sequences in overlapping windows, since attention's time and memory grow
// with the square of the length.
#pragma once

#include <functional>
#include <optional>

#include "worker/toolkit/train/model/model.h"

namespace cairn::train {

class Windows {
 public:
  // Runs the model, and must give contiguous scores on the CPU.
  using Run = std::function<ModelOutput(const data::Batch&)>;

  Windows(const Description& description, bool is_exported, Run run);

  // A batch of short sequences is run as it is. For any other batch the result has no `more`.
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
  // The constants of windows.cc count frames of 10 ms. This is how many of the model's input frames
  // one of those is: 1, or for a waveform its samples in 10 ms.
  const int64_t unit_;
  const int64_t longest_whole_;
  std::optional<int64_t> stride_;
};

}  // namespace cairn::train
