#include "worker/toolkit/train/losses/sequence_objective.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/where.h>

namespace cairn::train {
namespace {

// A tensor of another shape would be broadcast over the rows, and so be counted several times.
at::Tensor RequireOneForEachRow(const at::Tensor& values, const at::Tensor& rows,
                                const char* method, const std::string& loss) {
  TORCH_CHECK(values.sizes() == rows.sizes(), method, " of the loss '", loss,
              "' must give one number for each row, which is the shape ", rows.sizes(),
              ", but gives ", values.sizes());
  return values;
}

}  // namespace

at::Tensor SequenceObjective::Combine(const std::vector<at::Tensor>& losses) const {
  TORCH_CHECK(losses.size() == 1, "the objective of the loss '", LossNames().at(0),
              "' has several losses; override Combine to say how they add up");
  return losses[0];
}

Measurement SequenceObjective::Measure(const BatchInputs& inputs) const {
  const DeviceOutput output = inputs.model.Forward(inputs.tensors, inputs.batch, inputs.mode);
  const at::AutoGradMode gradients(inputs.mode.training);
  const std::vector<at::Tensor> counts = inputs.tensors.counts.unbind();
  // Lengths beyond the logits are an error, which is found when they are read.
  const at::Tensor lengths = output.lengths.clamp(0, output.logits.size(1));
  const at::Tensor has_loss = lengths.ge(counts[BatchTensors::kLeastFrames]);
  const LossInputs given{inputs.model,
                         inputs.mode,
                         {output.logits, lengths, output.more},
                         inputs.tensors.labels,
                         counts[BatchTensors::kLabels],
                         has_loss,
                         inputs.batch.host};
  std::vector<at::Tensor> losses = Losses(given);
  const std::vector<std::string> names = LossNames();
  TORCH_CHECK(!names.empty() && losses.size() == names.size(), "Losses gives ", losses.size(),
              " tensors, but LossNames has ", names.size(), " names; give one for each");
  const at::Tensor units =
      RequireOneForEachRow(Units(given), has_loss, "Units", names[0]).mul(has_loss);
  Measurement measured{.is_too_short = counts[BatchTensors::kIsSequence].gt(has_loss),
                       .output = output};
  for (size_t i = 0; i < names.size(); ++i) {
    losses[i] =
        at::where(has_loss, RequireOneForEachRow(losses[i], has_loss, "Losses", names[i]), 0);
    measured.losses.push_back({names[i], losses[i], units});
  }
  measured.minimised = RequireOneForEachRow(Combine(losses), has_loss, "Combine", names[0]);
  return measured;
}

std::vector<int64_t> SequenceObjective::CompareBestOutputs(const DeviceOutput& output,
                                                           const data::Batch& batch,
                                                           const Comparison& compare) {
  const at::Tensor best = output.logits.argmax(2).to(at::kCPU, at::kInt).contiguous();
  const at::Tensor lengths = output.lengths.to(at::kCPU, at::kLong).contiguous();
  std::vector<int64_t> errors;
  for (int64_t row = 0; row < batch.size(); ++row) {
    const std::span frames(best.const_data_ptr<int32_t>() + row * best.size(1),
                           lengths.const_data_ptr<int64_t>()[row]);
    errors.push_back(compare(frames, batch.Reference(row)));
  }
  return errors;
}

}  // namespace cairn::train
