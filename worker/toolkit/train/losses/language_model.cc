// A language model: its frames are a start and a sentence's labels, and each gives the next.
#include <cmath>

#include "worker/toolkit/train/export/label_exports.h"
#include "worker/toolkit/train/losses/causality.h"
#include "worker/toolkit/train/losses/loss_type.h"
#include "worker/toolkit/train/losses/next_label.h"

namespace cairn::train {
namespace {

class LanguageModel : public SequenceObjective {
 public:
  std::vector<std::string> LossNames() const override { return {"lm"}; }
  std::map<std::string, double> DerivedScores(
      const std::map<std::string, double>& mean_losses) const override {
    return {{"perplexity", std::exp(mean_losses.at("lm"))}};
  }
  int64_t LeastFrames(std::span<const int32_t> labels) const override {
    return std::ssize(labels) + 1;
  }

 private:
  std::vector<at::Tensor> Losses(const LossInputs& inputs) const override {
    return {NextLabelLosses(inputs.output.logits, inputs, /*smoothing=*/0)};
  }
  at::Tensor Units(const LossInputs& inputs) const override { return inputs.label_counts.add(1); }
};

std::unique_ptr<Objective> NewLanguageModel(const Model& model) {
  // Built-in layers that see the future are refused at submit, by
  // proto/spec/training/layer_checks.cc.
  if (model.description().is_users_module()) CheckSeesNoFuture(model);
  return std::make_unique<LanguageModel>();
}

absl::Status AddLanguageModelFunctions(const Description& description, graph::Network& network) {
  if (description.is_users_module()) return absl::OkStatus();
  return graph::AddLabelStep(description.model["layers"], description.input.classes, network);
}

}  // namespace

LossType LanguageModelLoss() {
  return {.layout = {.output_names = LabelsAndEnd,
                     .reads_text = true,
                     .add_functions = AddLanguageModelFunctions},
          .objective = NewLanguageModel,
          .export_functions = ExportLabelStep};
}

}  // namespace cairn::train
