#include "worker/toolkit/train/losses/ctc.h"

#include <ATen/ops/ctc_loss.h>

#include <algorithm>

#include "absl/strings/str_format.h"
#include "ops/kernels/edit_distance.h"
#include "proto/params/loss.h"
#include "proto/spec/struct_json.h"
#include "worker/toolkit/data/labels/phonemes.h"
#include "worker/toolkit/train/export/sherpa_onnx.h"
#include "worker/toolkit/train/host_twins.h"
#include "worker/toolkit/train/losses/frame_recognition.h"
#include "worker/toolkit/train/losses/intermediate_ctc.h"
#include "worker/toolkit/train/own_operators.h"
#include "worker/toolkit/train/paths.h"
#include "worker/toolkit/train/races.h"

namespace cairn::train {
namespace {

IntermediateCtc IntermediateCtcOf(const Description& description) {
  const params::Loss loss = params::FromJson<params::Loss>(description.loss).value();
  return {std::get<params::CtcLoss>(loss).intermediate_ctc, description};
}

// A decoder learns one pronunciation, so the CTC beside it must too.
bool SumsVariants(const Description& description) {
  return description.vocabulary.has_variants() && description.loss_name() == params::CtcLoss::kType;
}

class Ctc : public SequenceObjective {
 public:
  explicit Ctc(const Description& description)
      : topology_(CtcTopology(description)),
        intermediate_(IntermediateCtcOf(description)),
        sums_variants_(SumsVariants(description)) {}

  std::vector<std::string> LossNames() const override { return intermediate_.WithNames({"ctc"}); }
  std::string ErrorName() const override { return "ctc"; }
  int64_t LeastFrames(std::span<const int32_t> labels) const override {
    return topology_.LeastFrames(labels);
  }
  std::string_view WhyNoReplays() const override {
    return sums_variants_ ? "each batch's pronunciation variants are prepared on the host" : "";
  }

  std::vector<int64_t> CountErrors(const BatchInputs& inputs,
                                   const Measurement& measured) const override {
    const data::Vocabulary& vocabulary = inputs.model.description().vocabulary;
    auto transcript = inputs.batch.host.transcripts.begin();
    return CompareBestOutputs(
        measured.output, inputs.batch.host, [&](auto best, auto labels) -> int64_t {
          std::vector<int32_t> spelt;
          std::ranges::unique_copy(best, std::back_inserter(spelt));
          std::erase(spelt, topology_.filler());
          if (sums_variants_)
            return data::EditsToClosestVariant(vocabulary.Pronounce(*transcript++), spelt);
          return ops::EditDistance(labels, spelt);
        });
  }

 private:
  std::vector<at::Tensor> Losses(const LossInputs& inputs) const override {
    return intermediate_.WithLosses({CtcLosses(inputs.output.logits, inputs)}, inputs);
  }

  at::Tensor Combine(const std::vector<at::Tensor>& losses) const override {
    return intermediate_.AddTo(losses[0], losses);
  }

  // Silence has a loss too.
  at::Tensor Units(const LossInputs& inputs) const override {
    return inputs.label_counts.clamp_min(1);
  }

  Topology topology_;
  IntermediateCtc intermediate_;
  bool sums_variants_;
};

}  // namespace

Topology CtcTopology(const Description& description) { return Topology::Ctc(description.blank()); }

at::Tensor CtcLosses(const at::Tensor& logits, const LossInputs& inputs) {
  const at::Tensor& frames = inputs.output.lengths;
  if (const Description& it = inputs.model.description(); SumsVariants(it))
    return CostOfAllPaths(CtcTopology(it), it.vocabulary, inputs.batch, logits, frames);
  // Without its labels, every row has a path.
  const at::Tensor label_counts = inputs.label_counts.mul(inputs.has_loss);
  const int64_t blank = inputs.model.description().blank();
  const auto own = [&](const Tensors& it) {
    return CallOperator("cairn::ctc_loss", "",
                        {it[0], frames, /*logits_time_major=*/false, inputs.labels, label_counts,
                         /*ctc_merge_repeated=*/true, /*logits_normalize=*/true,
                         /*grad_wrt_softmax_in=*/true, blank})[0]
        .toTensor();
  };
  const auto pytorchs = [&](const Tensors& it) {
    return at::ctc_loss(it[0].log_softmax(2).transpose(0, 1), inputs.labels.clamp_min(0),
                        HostTwins::Of(frames).clamp_min(1), HostTwins::Of(label_counts), blank,
                        at::Reduction::None);
  };
  const std::string work = absl::StrFormat("CTC over %d outputs, %s", logits.size(2),
                                           SizeClass(logits.size(0), logits.size(1)));
  return OwnKernelWins(work, {logits}, own, pytorchs) ? own({logits}) : pytorchs({logits});
}

LossType CtcLoss() {
  return {
      .output_names =
          [](const Description& it) { return CtcTopology(it).OutputNames(it.vocabulary.labels()); },
      .objective = [](const Model& model) -> std::unique_ptr<Objective> {
        return std::make_unique<Ctc>(model.description());
      },
      .taps = [](const Description& it) { return IntermediateCtcOf(it).taps(); },
      .search = SearchFrames,
      .search_abilities = FrameSearchAbilities,
      .topology = CtcTopology,
      .export_functions = ExportCtcForSherpa};
}

}  // namespace cairn::train
