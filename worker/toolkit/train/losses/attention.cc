// The attention decoder: its objective, jointly with CTC, and its entry among the losses.
#include <ATen/ops/constant_pad_nd.h>

#include "base/status.h"
#include "ops/kernels/edit_distance.h"
#include "worker/graph/decoder.h"
#include "worker/graph/functions.h"
#include "worker/toolkit/train/export/label_exports.h"
#include "worker/toolkit/train/inference/attention_recognition.h"
#include "worker/toolkit/train/inference/attention_search.h"
#include "worker/toolkit/train/losses/ctc_parts.h"
#include "worker/toolkit/train/losses/intermediate_ctc.h"
#include "worker/toolkit/train/losses/next_label.h"

namespace cairn::train {
namespace {

class JointAttention : public SequenceObjective {
 public:
  explicit JointAttention(const Description& description)
      : options_(AttentionOptionsOf(description)),
        end_(description.blank()),
        ctc_topology_(CtcTopology(description)),
        intermediate_(options_.intermediate_ctc, description) {}

  std::vector<std::string> LossNames() const override {
    std::vector<std::string> names = {"attention"};
    if (has_ctc()) names.emplace_back("ctc");
    return intermediate_.WithNames(std::move(names));
  }
  std::string ErrorName() const override { return "attention"; }

  int64_t LeastFrames(std::span<const int32_t> labels) const override {
    const bool needs_paths = has_ctc() || !intermediate_.taps().empty();
    return std::max<int64_t>(needs_paths ? ctc_topology_.LeastFrames(labels) : 0, 1);
  }

  std::vector<int64_t> CountErrors(const BatchInputs& inputs,
                                   const Measurement& measured) const override {
    const data::Batch& batch = inputs.batch.host;
    const Description& description = inputs.model.description();
    // A decoder that has not yet learnt to stop would make the whole batch wait for it.
    std::vector<search::LabelSearchInput> limits(batch.size());
    for (int64_t row = 0; row < batch.size(); ++row)
      limits[row].max_length = GenerousLength(std::ssize(batch.Reference(row)));
    DecoderSteps steps(description, FunctionsOf(inputs.model), measured.output.logits,
                       measured.output.lengths);
    const std::vector<search::LabelSearchResult> found = search::SearchLabels(
        limits, {.outputs = std::ssize(description.OutputNames()), .end = end_}, std::ref(steps));
    std::vector<int64_t> errors(batch.size());
    for (int64_t row = 0; row < batch.size(); ++row)
      errors[row] = ops::EditDistance(batch.Reference(row), found[row].labels);
    return errors;
  }

 private:
  bool has_ctc() const { return options_.ctc_weight > 0; }

  std::vector<at::Tensor> Losses(const LossInputs& inputs) const override {
    const at::Tensor& encoded = inputs.output.logits;
    const at::Tensor shifted = at::constant_pad_nd(inputs.labels, {1, 0}, -1);
    const at::Tensor previous = shifted.masked_fill(shifted.lt(0), end_);
    const at::Tensor logits = inputs.model.Call(
        graph::kDecoder, {encoded, inputs.output.lengths, previous}, inputs.mode)[0];
    std::vector<at::Tensor> losses = {NextLabelLosses(logits, inputs, options_.label_smoothing)};
    if (has_ctc()) {
      losses.push_back(
          CtcLosses(inputs.model.Call(graph::kCtcOutput, {encoded}, inputs.mode)[0], inputs));
    }
    return intermediate_.WithLosses(std::move(losses), inputs);
  }

  at::Tensor Combine(const std::vector<at::Tensor>& losses) const override {
    const double share = options_.ctc_weight;
    return intermediate_.AddTo(
        has_ctc() ? losses[0].mul(1 - share).add(losses[1], share) : losses[0], losses);
  }

  // As for CTC alone, so that its loss can be compared with such a training's.
  at::Tensor Units(const LossInputs& inputs) const override {
    return inputs.label_counts.clamp_min(1);
  }

  const params::AttentionLoss options_;
  const int32_t end_;
  const Topology ctc_topology_;
  const IntermediateCtc intermediate_;
};

absl::Status AddAttentionFunctions(const Description& description, graph::Network& network) {
  const graph::BlockOptions decoder = DecoderOptionsOf(description, network.output_dim);
  if (decoder.dim % decoder.WidthStep() != 0) {
    return Invalid("loss: the decoder's width must be ", decoder.WidthRule(), ", but is ",
                   decoder.dim, "; set decoder.units");
  }
  const int64_t outputs = std::ssize(description.OutputNames());
  graph::AddDecoder(decoder, outputs, network);
  if (AttentionOptionsOf(description).ctc_weight > 0) graph::AddCtcOutput(outputs, network);
  return absl::OkStatus();
}

}  // namespace

LossType AttentionLoss() {
  const auto taps = [](const Description& it) {
    return IntermediateCtc(AttentionOptionsOf(it).intermediate_ctc, it).taps();
  };
  return {
      .layout = {.output_names = [](const Description& it) { return it.vocabulary.WithBlank(); },
                 .adds_output_layer = false,
                 .taps = taps,
                 .add_functions = AddAttentionFunctions},
      .objective = [](const Model& model) -> std::unique_ptr<Objective> {
        return std::make_unique<JointAttention>(model.description());
      },
      .search = SearchAttention,
      .search_abilities = AttentionSearchAbilities,
      .topology = CtcTopology,
      .export_functions = ExportDecoder};
}

}  // namespace cairn::train
