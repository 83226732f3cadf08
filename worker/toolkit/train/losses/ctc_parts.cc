#include "worker/toolkit/train/losses/ctc_parts.h"

#include <ATen/ops/ctc_loss.h>

#include "absl/strings/str_format.h"
#include "worker/toolkit/train/export/sherpa_onnx.h"
#include "worker/toolkit/train/inference/frame_recognition.h"
#include "worker/toolkit/train/inference/paths.h"
#include "worker/toolkit/train/interpreter/host_twins.h"
#include "worker/toolkit/train/interpreter/kernel.h"
#include "worker/toolkit/train/interpreter/races.h"

namespace cairn::train {

// Only the loss `ctc` does. A decoder learns one pronunciation, so the CTC beside it must too.
bool SumsVariants(const Description& description) {
  return description.vocabulary.has_variants() && description.loss_name() == params::CtcLoss::kType;
}

Topology CtcTopology(const Description& description) { return Topology::Ctc(description.blank()); }

at::Tensor CtcLosses(const at::Tensor& logits, const LossInputs& inputs) {
  const at::Tensor& frames = inputs.output.lengths;
  if (const Description& it = inputs.model.description(); SumsVariants(it))
    return CostOfAllPaths(CtcTopology(it), it.vocabulary, inputs.batch, logits, frames);
  // A row that is too short has no path, and so no finite loss. It is taken to have no labels.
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

LossType WithCtcOutputs(std::unique_ptr<Objective> (*objective)(const Model& model)) {
  const auto output_names = [](const Description& it) {
    return CtcTopology(it).OutputNames(it.vocabulary.labels());
  };
  return {.layout = {.output_names = output_names},
          .objective = objective,
          .search = SearchFrames,
          .search_abilities = FrameSearchAbilities,
          .topology = CtcTopology,
          .export_functions = ExportCtcForSherpa};
}

}  // namespace cairn::train
