#include "worker/toolkit/train/losses/sequence_objective.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/where.h>

#include "absl/strings/str_join.h"

namespace cairn::train {

at::Tensor SequenceObjective::Combine(const std::vector<at::Tensor>& losses) const {
  TORCH_CHECK(losses.size() == 1, "a loss has the terms ", absl::StrJoin(LossNames(), ", "),
              "; override Combine to say how they add up");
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
  const std::string loss = inputs.model.description().loss_name();
  TORCH_CHECK(!names.empty() && losses.size() == names.size(), "in the loss `", loss,
              "`, Losses must give a tensor for each of the ", names.size(),
              " LossNames, but gives ", losses.size());
  // A tensor of another shape would be broadcast over the rows, and so be counted several times.
  const auto one_for_each_row = [&](const at::Tensor& values, const std::string& source) {
    TORCH_CHECK(values.sizes() == has_loss.sizes(), "in the loss `", loss, "`, ", source,
                " must give one number for each row, which is the shape ", has_loss.sizes(),
                ", but gives ", values.sizes());
    return values;
  };
  const at::Tensor units = one_for_each_row(Units(given), "Units").mul(has_loss);
  Measurement measured{.is_too_short = counts[BatchTensors::kIsSequence].gt(has_loss),
                       .output = output};
  for (size_t i = 0; i < names.size(); ++i) {
    losses[i] = at::where(has_loss, one_for_each_row(losses[i], "the term " + names[i]), 0);
    measured.losses.push_back({names[i], losses[i], units});
  }
  measured.minimised = one_for_each_row(Combine(losses), "Combine");
  // While all weights are frozen, the logits rightly have no gradient.
  TORCH_CHECK(
      measured.minimised.requires_grad() || !inputs.mode.training || !output.logits.requires_grad(),
      "the loss `", loss,
      "` has no gradient, so it would train nothing; look for detach() or an operator "
      "without a derivative in its Losses and Combine");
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
