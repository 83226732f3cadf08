// What a training minimises. The loop knows a loss only through this.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "worker/toolkit/train/model/model.h"

namespace cairn::train {

struct NamedLoss {
  std::string name;  // As in the score "dev_loss_NAME".
  at::Tensor totals;
  at::Tensor counts;  // The loss is the sum of `totals` divided by the sum of these.
  double scale = 1;
};

// What an objective makes of one batch. All tensors are on the device.
struct Measurement {
  std::vector<NamedLoss> losses;

  // The rest is set only if Objective::has_one_count. All tensors, also those of `losses`, then
  // have a value for each of the batch's rows.
  at::Tensor minimised;  // The weighted sum of the losses' totals.
  at::Tensor is_too_short;
  DeviceOutput output;
};

// What an objective is given. It must read `tensors` and not `batch.tensors`, since a step that is
// replayed on a GPU (see learning/replays.h) works on copies.
struct BatchInputs {
  const Model& model;
  const BatchTensors& tensors;
  const DeviceBatch& batch;
  Mode mode;
};

class Objective {
 public:
  virtual ~Objective() = default;

  // Whether all losses have the same count. The gradient of their weighted sum can then be divided
  // once at the end of an update, and nothing waits for the device.
  virtual bool has_one_count() const { return true; }
  // The names of the losses that are known before the first batch. With one count, those are all of
  // them. A schedule watches the first by default.
  virtual std::vector<std::string> LossNames() const = 0;
  // As in the score "dev_error_NAME", or empty if no errors are counted.
  virtual std::string ErrorName() const { return ""; }
  // Scores that follow from an epoch's mean losses. "train_" or "dev_" goes before each name.
  virtual std::map<std::string, double> DerivedScores(
      const std::map<std::string, double>& /*mean_losses*/) const {
    return {};
  }
  // How many frames a model must make of a sequence for its labels to fit.
  virtual int64_t LeastFrames(std::span<const int32_t> /*labels*/) const { return 0; }
  // A GPU records the kernels of a step, and replays them for later batches of the same shape. If
  // that would be wrong for Measure, as when it reads the batch on the host, this must say why.
  virtual std::string_view WhyNoReplays() const { return ""; }

  // Called before an update's batches, and before those of the dev data. A replay does not run
  // Measure, so a scale that follows the step must be a tensor on the device that is filled here.
  virtual void SetPosition(int64_t /*step*/, int64_t /*epoch*/) {}
  virtual Measurement Measure(const BatchInputs& inputs) const = 0;
  // The wrong labels or frames in each sequence of a dev batch. It may wait for the device.
  virtual std::vector<int64_t> CountErrors(const BatchInputs& /*inputs*/,
                                           const Measurement& /*measured*/) const {
    return {};
  }
};

}  // namespace cairn::train
