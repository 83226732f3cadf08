#include "worker/toolkit/train/inference/attention_recognition.h"

#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <numeric>

#include "worker/graph/decoder.h"

namespace cairn::train {

params::AttentionLoss AttentionOptionsOf(const Description& description) {
  return description.LossOptions<params::AttentionLoss>();
}

graph::BlockOptions DecoderOptionsOf(const Description& description, int64_t encoded_dim) {
  const params::Decoder decoder = AttentionOptionsOf(description).decoder;
  return graph::BlockOptionsOf(decoder, decoder.units.value_or(encoded_dim), {.chunk = 1});
}

Functions FunctionsOf(const Model& model) {
  return [&model](const std::string& name, const std::vector<at::Tensor>& inputs) {
    return model.Call(name, inputs, {});
  };
}

DecoderSteps::DecoderSteps(const Description& description, Functions functions,
                           const at::Tensor& encoded, const at::Tensor& lengths)
    : functions_(std::move(functions)), end_(description.blank()), sequences_(encoded.size(0)) {
  std::iota(sequences_.begin(), sequences_.end(), 0);
  slots_ = sequences_;
  memory_ = {lengths.to(at::kLong)};
  for (const at::Tensor& heads : functions_(graph::kDecoderMemory, {encoded, memory_[0]})) {
    memory_.push_back(heads.contiguous());
    cache_.push_back(heads.new_empty({heads.size(0), heads.size(1), 0, heads.size(3)}));
  }
}

at::Tensor DecoderSteps::Placed(const std::vector<int64_t>& numbers) const {
  return at::tensor(numbers).to(memory_[0].device());
}

void DecoderSteps::KeepSequences(const std::vector<int64_t>& sequences) {
  if (sequences == sequences_) return;
  std::vector<int64_t> rows(sequences.size());
  std::ranges::transform(sequences, rows.begin(), [&](int64_t sequence) {
    return std::ranges::lower_bound(sequences_, sequence) - sequences_.begin();
  });
  const at::Tensor kept = Placed(rows);
  for (at::Tensor& tensor : memory_) tensor = tensor.index_select(0, kept);
  sequences_ = sequences;
}

std::vector<float> DecoderSteps::operator()(std::span<const search::LabelExtension> prefixes) {
  // The prefixes are laid out as [sequence, width]. A place that is left over repeats the cache's
  // first row.
  std::vector<int64_t> sequences, columns;
  for (const search::LabelExtension& prefix : prefixes) {
    const bool is_first = sequences.empty() || sequences.back() != prefix.sequence;
    if (is_first) sequences.push_back(prefix.sequence);
    columns.push_back(is_first ? 0 : columns.back() + 1);
  }
  KeepSequences(sequences);
  const int64_t width = std::ranges::max(columns) + 1, count = std::ssize(sequences) * width;
  std::vector<int64_t> labels(count, end_), parents(count, 0), slots;
  for (int64_t row = -1, i = 0; i < std::ssize(prefixes); ++i) {
    row += columns[i] == 0;
    slots.push_back(row * width + columns[i]);
    labels[slots[i]] = prefixes[i].label;
    parents[slots[i]] = slots_[prefixes[i].parent];
  }
  slots_ = std::move(slots);

  std::vector<at::Tensor> given = {Placed(labels).view({-1, width}),
                                   at::full({count}, position_++, memory_[0].options())};
  given.insert(given.end(), memory_.begin(), memory_.end());
  const at::Tensor rows = Placed(parents);
  for (const at::Tensor& tensor : std::exchange(cache_, {}))
    given.push_back(tensor.index_select(0, rows));
  const std::vector<at::Tensor> results = functions_(graph::kDecoderStep, given);
  cache_.assign(results.begin() + 1, results.end());
  const at::Tensor scores =
      results[0].flatten(0, 1).index_select(0, Placed(slots_)).log_softmax(1).cpu().contiguous();
  std::vector<float> values(scores.const_data_ptr<float>(),
                            scores.const_data_ptr<float>() + scores.numel());
  for (float& value : values) {
    if (!std::isnan(value)) continue;
    value = -INFINITY;
    has_met_nan_ = true;
  }
  return values;
}

}  // namespace cairn::train
