#include "worker/toolkit/train/losses/next_label.h"

#include <ATen/ops/constant_pad_nd.h>

namespace cairn::train {

std::vector<std::string> LabelsAndEnd(const Description& description) {
  std::vector<std::string> names = description.vocabulary.labels();
  if (description.blank() == std::ssize(names)) names.emplace_back("<end>");
  return names;
}

at::Tensor NextLabelLosses(const at::Tensor& logits, const LossInputs& inputs, double smoothing) {
  constexpr int64_t kNoTarget = -1;
  const at::Tensor targets =
      at::constant_pad_nd(inputs.labels, {0, logits.size(1) - inputs.labels.size(1)}, kNoTarget)
          .scatter(1, inputs.label_counts.unsqueeze(1), inputs.model.description().blank());
  const at::Tensor scores = logits.log_softmax(2);
  at::Tensor right = scores.gather(2, targets.clamp_min(0).unsqueeze(2)).squeeze(2);
  if (smoothing > 0) right = right.lerp(scores.mean(2), smoothing);
  return right.masked_fill(targets.eq(kNoTarget), 0).sum(1).neg();
}

}  // namespace cairn::train
