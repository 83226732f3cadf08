#include "worker/toolkit/train/inference/transducer_recognition.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros_like.h>

#include "absl/strings/str_format.h"
#include "proto/params/parts/search.h"
#include "worker/graph/transducer.h"
#include "worker/toolkit/recognition/recognizer.h"
#include "worker/toolkit/train/model/onnx_model.h"

namespace cairn::train {
namespace {

Joint JointOf(const OnnxModel& exported) {
  return [&, numbers = ExportedNumbers(exported.description())](const at::Tensor& encoded,
                                                                const at::Tensor& contexts) {
    const at::Tensor predicted = exported.Call(graph::kPredictor, {numbers.take(contexts)})[0];
    return exported.Call(graph::kJoiner, {encoded, predicted})[0].index_select(1, numbers);
  };
}

// The language model within a transducer: its joiner's scores for the labels, without the blank,
// when the encoded frame is all zeros (Variani et al., 2020).
Joint InternalLmOf(Joint joint, int64_t blank) {
  return [joint = std::move(joint), blank](const at::Tensor& encoded, const at::Tensor& contexts) {
    const at::Tensor logits = joint(at::zeros_like(encoded), contexts).clone();
    logits.select(1, blank).fill_(-INFINITY);
    return logits;
  };
}

}  // namespace

params::TransducerLoss TransducerOptionsOf(const Description& description) {
  return description.LossOptions<params::TransducerLoss>();
}

int64_t UsualLabelsPerFrame(const params::TransducerLoss& options) {
  // The full loss has no limit, and a model may spell a long word on one frame.
  constexpr int64_t kWithoutPruning = 16;
  return options.pruning ? options.pruning->band - 1 : kWithoutPruning;
}

at::Tensor ExportedNumbers(const Description& description) {
  const at::Tensor outputs = at::arange(std::ssize(description.OutputNames()));
  return outputs.add(outputs.lt(description.blank()))
      .masked_fill(outputs.eq(description.blank()), 0);
}

Joint JointOf(const Model& model, Mode mode) {
  return [&model, mode](const at::Tensor& encoded, const at::Tensor& contexts) {
    const at::Tensor predicted = model.Call(graph::kPredictor, {contexts}, mode)[0];
    return model.Call(graph::kJoiner, {encoded, predicted}, mode)[0];
  };
}

search::TransducerScorer TransducerScorerOf(const Description& description, Joint joint,
                                            const at::Tensor& encoded) {
  const int64_t context = TransducerOptionsOf(description).predictor.context;
  const int64_t time = encoded.size(1), blank = description.blank();
  return [=, joint = std::move(joint), frames = encoded.flatten(0, 1), scores = at::Tensor()](
             const search::PrefixTree& prefixes,
             std::span<const search::TransducerQuery> queries) mutable {
    // Each row has a context and then the frame's place, so that one copy takes all to the device.
    at::Tensor rows = at::empty({std::ssize(queries), context + 1}, at::kLong);
    for (auto* row = rows.mutable_data_ptr<int64_t>(); auto [sequence, frame, prefix] : queries) {
      std::fill_n(row, context, blank);
      for (int64_t i = context - 1; i >= 0 && prefix != search::PrefixTree::kEmpty; --i) {
        row[i] = prefixes.last_label(prefix);
        prefix = prefixes.parent(prefix);
      }
      row[context] = sequence * time + frame;
      row += context + 1;
    }
    rows = rows.to(frames.device());
    scores = joint(frames.index_select(0, rows.select(1, context)), rows.narrow(1, 0, context))
                 .log_softmax(1)
                 .cpu()
                 .contiguous();
    return std::span(scores.const_data_ptr<float>(), scores.numel());
  };
}

recognition::SearchAbilities TransducerSearchAbilities(const Description& description) {
  return {description.loss_name(), {"max_labels_per_frame"}, /*has_internal_lm=*/true};
}

std::vector<recognition::Heard> SearchTransducer(const SearchInputs& inputs) {
  const Description& description = inputs.description;
  const Joint joint =
      inputs.model != nullptr ? JointOf(*inputs.model, {}) : JointOf(*inputs.exported);
  const auto checked = [&](const at::Tensor& encoded, const at::Tensor& contexts) {
    at::Tensor logits = joint(encoded, contexts);
    TORCH_CHECK(logits.sum().isfinite().item<bool>(),
                "the joiner's output is not finite; the checkpoint holds such values");
    return logits;
  };
  const at::Tensor encoded =
      inputs.output.logits.to(inputs.model != nullptr ? inputs.model->device() : at::kCPU);
  const search::TransducerScorer scorer = TransducerScorerOf(description, checked, encoded);
  const recognition::Recognizer& recognizer = inputs.recognizer;
  const auto limit =
      std::visit([](const auto& it) { return it.max_labels_per_frame; }, recognizer.search());
  search::TextScorer text = recognizer.NewScorer();
  search::TransducerOptions options{
      .blank = description.blank(),
      .max_labels_per_frame = limit.value_or(UsualLabelsPerFrame(TransducerOptionsOf(description))),
      .text = &text,
      .internal_lm_scale = recognizer.own_internal_lm_scale()};
  if (options.internal_lm_scale > 0) {
    options.internal_lm =
        TransducerScorerOf(description, InternalLmOf(checked, options.blank), encoded);
  }
  const std::vector<int64_t>& frames = inputs.output.lengths;
  std::vector<std::vector<search::TransducerHypothesis>> found;
  if (const params::BeamSearch* beam = recognizer.beam()) {
    found = search::TransducerBeamSearch(frames, scorer, options, beam->size);
  } else {
    for (auto& best : search::GreedyTransducerSearch(frames, scorer, options))
      found.push_back({std::move(best)});
  }
  const auto cut = std::ranges::count_if(found, [](auto& all) { return all[0].was_cut_short; });
  if (cut > 0 && inputs.warns_of_limits) {
    absl::PrintF(
        "warning: in %d utterances of a batch, the model has more labels for a frame than "
        "max_labels_per_frame, which is %d\n",
        cut, options.max_labels_per_frame);
  }
  std::vector<recognition::Heard> heard(found.size());
  std::ranges::transform(found, heard.begin(), [&](const auto& all) {
    return recognizer.Conclude({all.begin(), all.end()});
  });
  return heard;
}

}  // namespace cairn::train
