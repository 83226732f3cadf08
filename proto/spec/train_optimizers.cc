// The optimisers.
#include "proto/spec/train_params.h"

namespace cairn::spec {
namespace {

Param Adam(std::string name, std::string help, double weight_decay) {
  return Record(
      std::move(name), std::move(help),
      {
          Float("beta1", "Decay of the gradient's mean").Default(0.9).AtLeast(0).AtMost(0.999999),
          Float("beta2", "Decay of its square's mean").Default(0.999).AtLeast(0).AtMost(0.999999),
          Float("epsilon", "Added to the denominator").Default(1e-8).AtLeast(1e-30),
          Float("weight_decay", "Applies to every weight").Default(weight_decay).AtLeast(0),
      });
}

}  // namespace

Param Optimizer() {
  return Variant("optimizer", "How gradients change the weights",
                 {Adam("adam", "As torch.optim.Adam", 0.0),
                  Adam("adamw", "As torch.optim.AdamW", 0.01)})
      .Default({{"type", "adam"}});
}

}  // namespace cairn::spec
