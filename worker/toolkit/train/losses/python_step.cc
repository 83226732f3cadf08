// The losses of a user's own function.
#include <torch/library.h>

#include "absl/cleanup/cleanup.h"
#include "worker/toolkit/train/device/runtime.h"
#include "worker/toolkit/train/losses/ctc_parts.h"
#include "worker/toolkit/train/losses/loss_type.h"

namespace cairn::train {
namespace {

const BatchInputs* running_step = nullptr;

// How a step calls a model of built-in layers.
std::tuple<at::Tensor, at::Tensor> RunLayers(const at::Tensor& frames, const at::Tensor& lengths,
                                             bool training) {
  TORCH_CHECK(running_step != nullptr, "the model can only be called during a step");
  const DeviceBatch batch{.host_lengths = lengths.to(at::kCPU, at::kLong)};
  const BatchTensors tensors{frames, lengths.to(frames.device(), at::kLong).unsqueeze(0)};
  const DeviceOutput output =
      running_step->model.Forward(tensors, batch, {training, running_step->mode.bfloat16});
  return {at::GradMode::is_enabled() ? output.logits : output.logits.detach(), output.lengths};
}

class PythonStep : public Objective {
 public:
  explicit PythonStep(const Model& model) : names_(model.description().live.at("losses")) {}

  bool has_one_count() const override { return false; }
  std::vector<std::string> LossNames() const override { return names_; }

  void SetPosition(int64_t step, int64_t epoch) override {
    step_ = step;
    epoch_ = epoch;
  }

  Measurement Measure(const BatchInputs& inputs) const override {
    const at::AutoGradMode gradients(inputs.mode.training);
    const Autocast autocast(inputs.model.device().type(), inputs.mode.bfloat16);
    running_step = &inputs;
    const absl::Cleanup done = [] { running_step = nullptr; };
    int64_t most_labels = 0;
    for (const auto& labels : inputs.batch.host.targets)
      most_labels = std::max(most_labels, std::ssize(labels));
    const BatchTensors& batch = inputs.tensors;
    const PythonObject::Reply reply = inputs.model.live()->object().Call(
        "step",
        {{"training", inputs.mode.training},
         {"step", step_},
         {"epoch", epoch_},
         {"blank", inputs.model.description().blank()},
         {"ids", inputs.batch.host.ids}},
        {batch.frames, batch.counts[BatchTensors::kFrames], batch.labels.narrow(1, 0, most_labels),
         batch.counts[BatchTensors::kLabels]});
    Measurement measured;
    for (size_t i = 0; const Json& loss : reply.result.at("losses")) {
      measured.losses.push_back({loss[0], reply.tensors[i], reply.tensors[i + 1], loss[1]});
      i += 2;
    }
    return measured;
  }

 private:
  const std::vector<std::string> names_;
  int64_t step_ = 1;
  int64_t epoch_ = 1;
};

}  // namespace

TORCH_LIBRARY(cairn_trainer, library) { library.def("run_layers", &RunLayers); }

LossType PythonLoss() {
  return WithCtcOutputs([](const Model& model) -> std::unique_ptr<Objective> {
    return std::make_unique<PythonStep>(model);
  });
}

}  // namespace cairn::train
