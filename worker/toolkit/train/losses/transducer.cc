// The transducer: its objective, and its entry among the losses.
#include "worker/graph/transducer.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/ones.h>

#include <algorithm>
#include <cmath>

#include "ops/kernels/edit_distance.h"
#include "worker/graph/functions.h"
#include "worker/toolkit/train/export/transducer_export.h"
#include "worker/toolkit/train/inference/transducer_recognition.h"
#include "worker/toolkit/train/interpreter/kernel.h"
#include "worker/toolkit/train/losses/ctc_parts.h"

namespace cairn::train {
namespace {

// The bands come from the simple loss, so at first they are poor, and the loss on them counts less.
constexpr double kFirstPrunedScale = 0.1;

class Transducer : public SequenceObjective {
 public:
  explicit Transducer(const Model& model)
      : options_(TransducerOptionsOf(model.description())),
        blank_(model.description().blank()),
        ctc_topology_(CtcTopology(model.description())),
        pruned_scale_(at::ones({}, model.device())),
        simple_scale_(at::ones({}, model.device())) {}

  std::vector<std::string> LossNames() const override {
    std::vector<std::string> names = {"transducer"};
    if (options_.pruning) names.emplace_back("simple");
    if (options_.ctc_scale > 0) names.emplace_back("ctc");
    return names;
  }
  std::string ErrorName() const override { return "transducer"; }

  int64_t LeastFrames(std::span<const int32_t> labels) const override {
    int64_t least = 1;
    if (options_.pruning) {
      const int64_t per_frame = options_.pruning->band - 1;
      least = std::max(least, (std::ssize(labels) + per_frame - 1) / per_frame);
    }
    return options_.ctc_scale > 0 ? std::max(least, ctc_topology_.LeastFrames(labels)) : least;
  }

  void SetPosition(int64_t step, int64_t /*epoch*/) override {
    if (!options_.pruning) return;
    const int64_t warmup = options_.pruning->warmup_steps;
    const double done = step >= warmup ? 1 : static_cast<double>(step) / warmup;
    pruned_scale_.fill_(std::lerp(kFirstPrunedScale, 1, done));
    simple_scale_.fill_(std::lerp(1, options_.pruning->simple_scale, done));
  }

  std::vector<int64_t> CountErrors(const BatchInputs& inputs,
                                   const Measurement& measured) const override {
    const data::Batch& batch = inputs.batch.host;
    const at::Tensor lengths = measured.output.lengths.to(at::kCPU, at::kLong).contiguous();
    const search::TransducerScorer scorer = TransducerScorerOf(
        inputs.model.description(), JointOf(inputs.model, inputs.mode), measured.output.logits);
    const std::vector<search::TransducerHypothesis> found =
        search::GreedyTransducerSearch(std::span(lengths.const_data_ptr<int64_t>(), batch.size()),
                                       scorer, {blank_, UsualLabelsPerFrame(options_)});
    std::vector<int64_t> errors(batch.size());
    for (int64_t row = 0; row < batch.size(); ++row)
      errors[row] = ops::EditDistance(batch.Reference(row), found[row].labels);
    return errors;
  }

 private:
  std::vector<at::Tensor> Losses(const LossInputs& inputs) const override {
    const auto call = [&](const char* function, const Tensors& given) {
      return inputs.model.Call(function, given, inputs.mode);
    };
    const at::Tensor& encoded = inputs.output.logits;
    const at::Tensor& frames = inputs.output.lengths;
    // A row that is too short has no path, and so no finite loss. It is taken to have no labels.
    const at::Tensor counts = inputs.label_counts.mul(inputs.has_loss);
    const at::Tensor predicted = call(graph::kPredictor, {Contexts(inputs.labels)})[0];
    std::vector<at::Tensor> losses;
    if (const auto& pruning = options_.pruning) {
      const Tensors halves = call(graph::kSimpleJoiner, {encoded, predicted});
      const Values simple =
          CallOperator("cairn::simple_transducer_loss", "",
                       {halves[0], halves[1], frames, inputs.labels, counts, blank_,
                        /*zero_infinity=*/false, pruning->band, pruning->predictor_only_scale});
      const c10::IValue& starts = simple[1];
      const int64_t band = std::min(pruning->band, predicted.size(1));
      const Values bands = CallOperator("cairn::gather_bands", "", {predicted, starts, band});
      const at::Tensor logits =
          call(graph::kJoiner, {encoded.unsqueeze(2), bands[0].toTensor()})[0];
      const Values pruned = CallOperator("cairn::banded_transducer_loss", "",
                                         {logits, starts, frames, inputs.labels, counts, blank_});
      losses = {pruned[0].toTensor(), simple[0].toTensor()};
    } else {
      const at::Tensor logits =
          call(graph::kJoiner, {encoded.unsqueeze(2), predicted.unsqueeze(1)})[0];
      const Values full = CallOperator("cairn::transducer_loss", "",
                                       {logits, frames, inputs.labels, counts, blank_});
      losses = {full[0].toTensor()};
    }
    if (options_.ctc_scale > 0)
      losses.push_back(CtcLosses(call(graph::kCtcOutput, {encoded})[0], inputs));
    return losses;
  }

  at::Tensor Combine(const std::vector<at::Tensor>& losses) const override {
    const at::Tensor sum = options_.pruning
                               ? losses[0].mul(pruned_scale_).add(losses[1].mul(simple_scale_))
                               : losses[0];
    return options_.ctc_scale > 0 ? sum.add(losses.back(), options_.ctc_scale) : sum;
  }

  // A sequence without labels has a loss too, so it counts as one label.
  at::Tensor Units(const LossInputs& inputs) const override {
    return inputs.label_counts.clamp_min(1);
  }

  // [row, labels + 1, context]: what the predictor sees after each prefix, from the empty one.
  at::Tensor Contexts(const at::Tensor& labels) const {
    const int64_t context = options_.predictor.context;
    const at::Tensor padded = at::constant_pad_nd(labels.to(at::kLong), {context, 0}, -1);
    return padded.masked_fill(padded.lt(0), blank_).unfold(1, context, 1).contiguous();
  }

  const params::TransducerLoss options_;
  const int32_t blank_;
  const Topology ctc_topology_;
  // On the device, since a replayed step must see them change.
  const at::Tensor pruned_scale_;
  const at::Tensor simple_scale_;
};

absl::Status AddTransducerFunctions(const Description& description, graph::Network& network) {
  graph::AddTransducer(TransducerOptionsOf(description), std::ssize(description.OutputNames()),
                       network);
  return absl::OkStatus();
}

}  // namespace

LossType TransducerLoss() {
  return {
      .layout = {.output_names = [](const Description& it) { return it.vocabulary.WithBlank(); },
                 .adds_output_layer = false,
                 .add_functions = AddTransducerFunctions},
      .objective = [](const Model& model) -> std::unique_ptr<Objective> {
        return std::make_unique<Transducer>(model);
      },
      .search = SearchTransducer,
      .search_abilities = TransducerSearchAbilities,
      .export_functions = ExportTransducer};
}

}  // namespace cairn::train
