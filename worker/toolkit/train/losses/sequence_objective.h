// The base class of the built-in losses. It runs the model, and leaves out the rows that can have
// no loss.
#pragma once

#include <functional>

#include "worker/toolkit/train/losses/objective.h"

namespace cairn::train {

// All tensors are on the device, and have a row for each of the batch's.
struct LossInputs {
  const Model& model;
  Mode mode;
  DeviceOutput output;  // Its lengths lie within its logits, and beyond them is padding.
  at::Tensor labels;    // Padded with -1.
  at::Tensor label_counts;
  // False for a row that only pads the batch, or is too short for its labels. The loss of such a
  // row is dropped, but its gradient must not be NaN.
  at::Tensor has_loss;
  const data::Batch& batch;
};

class SequenceObjective : public Objective {
 public:
  Measurement Measure(const BatchInputs& inputs) const final;

 protected:
  // Gives a tensor for each of LossNames(), in that order, with a loss for each row. None of these
  // three methods may wait for the device.
  virtual std::vector<at::Tensor> Losses(const LossInputs& inputs) const = 0;
  // What is minimised, for each row. An objective with several losses must say how they add up.
  virtual at::Tensor Combine(const std::vector<at::Tensor>& losses) const;
  // How many frames or labels each row counts as. Every loss is divided by the sum of these.
  virtual at::Tensor Units(const LossInputs& inputs) const { return inputs.output.lengths; }

  // For CountErrors: compares each frame's best output with each sequence's reference.
  using Comparison =
      std::function<int64_t(std::span<const int32_t> best, std::span<const int32_t> reference)>;
  static std::vector<int64_t> CompareBestOutputs(const DeviceOutput& output,
                                                 const data::Batch& batch,
                                                 const Comparison& compare);
};

}  // namespace cairn::train
