#include "ops/torch/backend.h"

#include "ops/kernels/require.h"

namespace cairn::ops {
namespace {

class CpuBackend final : public Backend {
 public:
  using Backend::Backend;

  void CtcForward(const CtcProblem& problem, float* loss, float* saved) override {
    ops::CtcForward(problem, loss, saved);
  }
  void CtcBackward(const CtcProblem& problem, const float* saved, const float* grad_loss,
                   float* grad_logits) override {
    ops::CtcBackward(problem, saved, grad_loss, grad_logits);
  }
  void LstmForward(const LstmProblem& problem, const LstmResults& results) override {
    ops::LstmForward(problem, results);
  }
  void LstmBackward(const LstmProblem& problem, const LstmResults& results,
                    const LstmGradients& gradients) override {
    ops::LstmBackward(problem, results, gradients);
  }
};

}  // namespace

std::unique_ptr<Backend> NewBackend(const std::string& device, LendMemory lend) {
  Require(device == "cpu", "this build has no kernels for ", device, " tensors");
  return std::make_unique<CpuBackend>(std::move(lend));
}

}  // namespace cairn::ops
