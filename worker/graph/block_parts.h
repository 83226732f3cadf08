// What the blocks of the Conformer and of the Transformer have in common.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "worker/graph/builder.h"

namespace cairn::graph {

// The frames that a frame attends to.
struct Window {
  int64_t chunk = 0;  // If positive, none after its own chunk of so many. 1 is causal attention.
  std::optional<int64_t> left_context;  // At most so many before that chunk.

  bool is_limited() const { return chunk > 0; }
};

struct BlockOptions {
  int64_t blocks = 0;
  int64_t dim = 0;
  int64_t heads = 0;
  int64_t feed_forward_dim = 0;
  double dropout = 0;
  double attention_dropout = 0;
  bool rotary = false;
  Window window;

  int64_t head_size() const { return dim / heads; }
  // `dim` must be a multiple of this, and WidthRule says that in words for a message.
  int64_t WidthStep() const;
  std::string WidthRule() const;
};

// From the parameters of a layer or a decoder.
template <typename Params>
BlockOptions BlockOptionsOf(const Params& it, int64_t dim, Window window) {
  return {it.blocks,
          dim,
          it.heads,
          dim * it.expansion,
          it.dropout,
          it.attention_dropout,
          it.positions == Params::Positions::kRotary,
          window};
}

// Gets a block's number and its output, which is [batch, time, dim] or [batch * time, dim].
using AfterBlock = std::function<void(int64_t block, Value x)>;

// In a stream, the keys start with frames of earlier chunks, which are called the past. All rows
// have the same number of them, so a row whose utterance has had fewer is padded at the front.
struct Past {
  Argument frames;  // How many, as a size.
  Value real;       // [batch]: of those frames, only the last so many are real.
};

// [batch, 1, 1 or time, keys]: true where a query may not see a key. Each query keeps at least one
// key, also in the padding, so that its softmax is finite.
Value HiddenKeys(Builder& b, const Window& window, Value lengths, Value time,
                 const std::optional<Past>& past = std::nullopt);

// For float `positions` of any shape: their sines and then their cosines, along a new last axis.
Value Sinusoids(Builder& b, Value positions, int64_t dim);

// Rotary positions (Su et al., 2021). Value i of a head turns together with value i + size / 2.
class Rotation {
 public:
  // With one more axis of `size`, `positions` must broadcast to what is turned.
  Rotation(Builder& b, Value positions, int64_t size);

  Value Turn(Value x) const;
  // Gives the rotation of the keys, if this is that of `time` queries from position 0 on. Only
  // distances matter, so a stream counts from its chunk's start, and its angles stay small and
  // exact.
  Rotation ForKeys(Value time, const std::optional<Past>& past) const;

 private:
  Builder& b_;
  int64_t size_;
  Value cosines_;
  Value signed_sines_;
};

// x + share * dropout(branch)
Value AddBranch(Builder& b, Value x, Value branch, double share, double dropout);
Value SiluDropout(Builder& b, Value x, double dropout);
// A layer norm, then two linear layers. `name` ends in a dot.
Value FeedForward(Builder& b, const BlockOptions& options, const std::string& name, Value x);

}  // namespace cairn::graph
