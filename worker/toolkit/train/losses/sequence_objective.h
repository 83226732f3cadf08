// The frame of the built-in losses: run the model, and leave out the rows that can have no loss.
#pragma once

#include <functional>

#include "worker/toolkit/train/objective.h"

namespace cairn::train {

// All tensors are on the device, and have a row for each of the batch's.
struct LossInputs {
  const Model& model;
  Mode mode;
  DeviceOutput output;  // Its lengths lie within its logits.
  at::Tensor labels;    // Padded with -1.
  at::Tensor label_counts;
  // False for a row that is no sequence, or is too short for its labels. Its loss must be finite,
  // or at least pass no NaN back, and is then dropped.
  at::Tensor has_loss;
  const data::Batch& batch;
};

class SequenceObjective : public Objective {
 public:
  Measurement Measure(const BatchInputs& inputs) const final;

 protected:
  // For each of LossNames(), a loss for each row. None of these three waits for the device.
  virtual std::vector<at::Tensor> Losses(const LossInputs& inputs) const = 0;
  // What is minimised, for each row.
  virtual at::Tensor Combine(const std::vector<at::Tensor>& losses) const { return losses.at(0); }
  // For each row. Their sum divides every loss.
  virtual at::Tensor Units(const LossInputs& inputs) const { return inputs.output.lengths; }

  // For CountErrors: compares each frame's best output with each sequence's reference.
  using Comparison =
      std::function<int64_t(std::span<const int32_t> best, std::span<const int32_t> reference)>;
  static std::vector<int64_t> CompareBestOutputs(const DeviceOutput& output,
                                                 const data::Batch& batch,
                                                 const Comparison& compare);
};

}  // namespace cairn::train
