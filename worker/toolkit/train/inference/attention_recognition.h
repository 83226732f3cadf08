// Lets the search ask an attention decoder, whether LibTorch or ONNX Runtime runs it.
#pragma once

#include <functional>

#include "proto/params/parts/loss.h"
#include "worker/graph/block_parts.h"
#include "worker/toolkit/search/label_search.h"
#include "worker/toolkit/train/model/model.h"

namespace cairn::train {

params::AttentionLoss AttentionOptionsOf(const Description& description);
graph::BlockOptions DecoderOptionsOf(const Description& description, int64_t encoded_dim);

// A limit on the labels that a decoder may give. A right transcript never reaches it, whether
// `count` is that of the frames or of the reference's labels.
inline int64_t GenerousLength(int64_t count) { return 2 * count + 10; }

using Functions =
    std::function<std::vector<at::Tensor>(const std::string&, const std::vector<at::Tensor>&)>;
Functions FunctionsOf(const Model& model);

// A search::NextLabelScores, which keeps the keys and values of each prefix and each frame.
class DecoderSteps {
 public:
  // `encoded` [sequence, time, dim] and `lengths` are on the functions' device.
  DecoderSteps(const Description& description, Functions functions, const at::Tensor& encoded,
               const at::Tensor& lengths);

  // Scores the next label of each prefix, and waits for the device. A NaN becomes minus infinity.
  std::vector<float> operator()(std::span<const search::LabelExtension> prefixes);
  bool has_met_nan() const { return has_met_nan_; }

 private:
  void KeepSequences(const std::vector<int64_t>& sequences);
  at::Tensor Placed(const std::vector<int64_t>& numbers) const;

  Functions functions_;
  int32_t end_;
  int64_t position_ = 0;
  bool has_met_nan_ = false;
  std::vector<int64_t> sequences_;  // Those still searched. Each has a row in the memory.
  std::vector<at::Tensor> memory_;  // The lengths, then what kDecoderMemory gave.
  std::vector<at::Tensor> cache_;
  std::vector<int64_t> slots_;  // For each prefix of the last call, its row in the cache.
};

}  // namespace cairn::train
