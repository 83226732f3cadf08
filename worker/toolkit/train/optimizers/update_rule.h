// The arithmetic of one optimiser. A new one is a class in this folder and an overload of MakeRule.
#pragma once

#include <memory>

#include "proto/params/parts/optimizer.h"
#include "worker/toolkit/train/bookkeeping/weight_groups.h"
#include "worker/toolkit/train/model/model.h"

namespace cairn::train {

// A cohort is all weights that have the same settings and have had the same number of updates, so
// that one call can update them. Weights that lie side by side in memory are joined into one
// tensor. Without groups, that is one tensor for the whole model.
struct Cohort {
  WeightSettings settings;
  int64_t missed = 0;          // Updates that left them out.
  std::vector<size_t> places;  // Among the model's trainable weights.
  std::vector<at::Tensor> weights;
  std::vector<at::Tensor> gradients;
  std::vector<std::vector<at::Tensor>> moments;
};

struct RuleInputs {
  int64_t step;  // From 1.
  double learning_rate;
  // Float32 numbers on the device, so that nothing is waited for. The gradients are to be divided
  // by the first, and nothing may change if the second is 1.
  const at::Tensor& divisor;
  const at::Tensor& skip;
};

class UpdateRule {
 public:
  virtual ~UpdateRule() = default;

  // As torch.optim names what it keeps for each weight.
  virtual std::vector<std::string> MomentNames() const = 0;
  virtual void Apply(std::span<const Cohort> cohorts, const RuleInputs& inputs) = 0;

  // The class in torch.optim, and an entry of its param_groups without `lr` and `params`.
  virtual std::string ClassName() const = 0;
  virtual formats::PyValue GroupOptions(const WeightSettings& settings) const = 0;

  // Any state besides the moments, as bytes on the host; undefined if there is none.
  virtual at::Tensor SaveOwnState() const { return {}; }
  virtual void RestoreOwnState(const at::Tensor& /*bytes*/) {}
};

struct RuleContext {
  const Model& model;
  std::span<const WeightSettings> settings;  // For each trainable weight.
  const at::Tensor& gradients;               // Laid out like the model's parameters.
  double learning_rate;
};

std::unique_ptr<UpdateRule> MakeRule(const params::AdamOptimizer& options, const RuleContext&);
std::unique_ptr<UpdateRule> MakeRule(const params::AdamwOptimizer& options, const RuleContext&);
std::unique_ptr<UpdateRule> MakeRule(const params::RadamOptimizer& options, const RuleContext&);
std::unique_ptr<UpdateRule> MakeRule(const params::SgdOptimizer& options, const RuleContext&);
std::unique_ptr<UpdateRule> MakeRule(const params::PythonOptimizer& options,
                                     const RuleContext& context);

// The places of the weights that share a rate and a decay, in the order of their first ones.
std::vector<std::vector<size_t>> ParameterGroups(std::span<const WeightSettings> settings);

}  // namespace cairn::train
