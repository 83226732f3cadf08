// The cross entropy against one class for each frame.
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/cross_entropy_loss.h>

#include "worker/toolkit/train/losses/loss_type.h"
#include "worker/toolkit/train/losses/sequence_objective.h"

namespace cairn::train {
namespace {

class CrossEntropy : public SequenceObjective {
 public:
  std::vector<std::string> LossNames() const override { return {"ce"}; }
  std::string ErrorName() const override { return "ce"; }

  std::vector<int64_t> CountErrors(const BatchInputs& inputs,
                                   const Measurement& measured) const override {
    return CompareBestOutputs(measured.output, inputs.batch.host, [](auto best, auto classes) {
      int64_t errors = 0;
      for (size_t t = 0; t < std::min(best.size(), classes.size()); ++t)
        errors += best[t] != classes[t];
      return errors;
    });
  }

 private:
  std::vector<at::Tensor> Losses(const LossInputs& inputs) const override {
    constexpr int64_t kPadding = -1;
    const at::Tensor& logits = inputs.output.logits;
    const at::Tensor targets =
        at::constant_pad_nd(inputs.labels, {0, logits.size(1) - inputs.labels.size(1)}, kPadding);
    return {at::cross_entropy_loss(logits.flatten(0, 1), targets.flatten(), {}, at::Reduction::None,
                                   kPadding)
                .view_as(targets)
                .sum(1)};
  }
};

}  // namespace

LossType CrossEntropyLoss() {
  const auto output_names = [](const Description& it) { return it.vocabulary.labels(); };
  return {.layout = {.output_names = output_names, .is_framewise = true},
          .objective = [](const Model&) -> std::unique_ptr<Objective> {
            return std::make_unique<CrossEntropy>();
          }};
}

}  // namespace cairn::train
