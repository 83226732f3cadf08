// A user's own torch.optim class.
#include "worker/toolkit/train/optimizers/update_rule.h"
#include "worker/toolkit/train/python/bridge.h"

namespace cairn::train {
namespace {

Json OrNull(const auto& value) { return value ? Json(*value) : Json(); }

class PythonRule : public UpdateRule {
 public:
  PythonRule(const params::PythonOptimizer& options, const RuleContext& context)
      : name_(options.factory.substr(options.factory.rfind(':') + 1)),
        gradients_(context.gradients),
        model_(context.model),
        object_(NewObject(options, context)) {}

  std::vector<std::string> MomentNames() const override { return {}; }
  std::string ClassName() const override { return name_; }
  formats::PyValue GroupOptions(const WeightSettings&) const override {
    return formats::PyValue::Dict();
  }

  void Apply(std::span<const Cohort> cohorts, const RuleInputs& inputs) override {
    if (inputs.skip.item<float>() != 0) return;
    gradients_.div_(inputs.divisor);
    Json request = {{"learning_rate", inputs.learning_rate}, {"weights", Json::array()}};
    std::vector<at::Tensor> gradients;
    for (const Cohort& cohort : cohorts) {
      for (const size_t place : cohort.places) {
        request["weights"].push_back(place);
        gradients.push_back(model_.trainable()[place].In(gradients_));
      }
    }
    object_.Call("step", request, gradients);
  }

  at::Tensor SaveOwnState() const override { return object_.Call("save").tensors.at(0); }
  void RestoreOwnState(const at::Tensor& bytes) override {
    object_.Call("restore", nullptr, {bytes});
  }

 private:
  static PythonObject NewObject(const params::PythonOptimizer& options,
                                const RuleContext& context) {
    Json request = {{"factory", options.factory},
                    {"args", options.args},
                    {"folder", OrNull(options.folder)},
                    {"learning_rate", context.learning_rate}};
    for (const std::vector<size_t>& places : ParameterGroups(context.settings)) {
      const WeightSettings& settings = context.settings[places[0]];
      request["groups"].push_back({{"weights", places},
                                   {"learning_rate_factor", settings.learning_rate_factor},
                                   {"weight_decay", OrNull(settings.weight_decay)}});
    }
    std::vector<at::Tensor> weights;
    for (const Model::Parameter& parameter : context.model.trainable())
      weights.push_back(parameter.tensor);
    return {"optimizer", request, weights};
  }

  const std::string name_;
  const at::Tensor gradients_;
  const Model& model_;
  const PythonObject object_;
};

}  // namespace

std::unique_ptr<UpdateRule> MakeRule(const params::PythonOptimizer& options,
                                     const RuleContext& context) {
  return std::make_unique<PythonRule>(options, context);
}

}  // namespace cairn::train
