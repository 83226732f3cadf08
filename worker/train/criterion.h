// The losses, and the error counts that go with them.
#pragma once

#include "worker/train/model.h"
#include "worker/train/search.h"

namespace cairn::train {

// What a loss is computed from. All tensors are on the device, and have a row for each of the
// batch's.
struct LossInputs {
  DeviceOutput output;  // Its lengths lie within its logits.
  at::Tensor labels;
  at::Tensor label_counts;
  // False for a row that is no sequence, or is too short for its labels. Its loss must be finite,
  // or at least pass no NaN back, and is then dropped.
  at::Tensor has_loss;
  const data::Batch& batch;
};

class Criterion {
 public:
  static std::unique_ptr<Criterion> Create(const Description& description);
  virtual ~Criterion() = default;

  // As in the key "dev_loss_NAME".
  virtual std::string name() const = 0;
  virtual int64_t LeastFrames(std::span<const int32_t> labels) const = 0;
  // Whether Loss reads `batch`, so that its kernels differ from batch to batch.
  virtual bool reads_host_batch() const { return false; }

  // One for each row. It does not wait for the device.
  virtual at::Tensor Loss(const LossInputs& inputs) const = 0;
  // Likewise. Their sum divides the loss.
  virtual at::Tensor Units(const LossInputs& inputs) const { return inputs.output.lengths; }

  // Wrong units in a sequence, from each frame's best output; always 0 unless counts_errors().
  virtual bool counts_errors() const { return true; }
  virtual int64_t Errors(std::span<const int32_t> best, std::span<const int32_t> labels) const = 0;
};

// The best path that spells each sequence's labels, as an output for each frame; empty if there is
// none. `scores` are logarithms, from a model whose loss is ctc or full_sum.
std::vector<std::vector<int32_t>> BestPaths(const Description& description,
                                            const ModelOutput& scores, const data::Batch& batch);

// One sequence of contiguous `scores` [sequence, time, output] on the CPU.
FrameScores ScoresOf(const at::Tensor& scores, int64_t row, int64_t frames);

}  // namespace cairn::train
