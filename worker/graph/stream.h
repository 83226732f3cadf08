// The states that a graph carries from one call to the next, as its last inputs and outputs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "worker/graph/block_parts.h"

namespace cairn::graph {

// The longest chunk of attention that streams, and the longest past that is kept at a fixed size.
inline constexpr int64_t kMostFixedFrames = 1024;

// Fails, with the remedy, unless attention of that window can stream.
absl::Status CheckStreams(const Window& window);

// For x [batch, time, dim] and int64 `places` [batch, count]: [batch, count, dim].
Value FramesAt(Builder& b, Value x, Value places, int64_t dim);
// The largest of the int64 `numbers` [batch], as a size.
Value Largest(Builder& b, Value numbers);

class Stream {
 public:
  explicit Stream(Builder& builder) : b_(builder) {}

  // `shape` is that of a row.
  Value AddInput(std::string name, std::vector<Size> shape,
                 formats::DType dtype = formats::DType::kFloat32);
  // In the order of the states among the inputs.
  void AddNext(Value state) { next_.push_back(state); }
  // Takes the builder's graph, whose outputs are these and then the next states.
  Graph Finish(std::vector<Value> outputs);

  // Starts a layer, to which the methods below then apply. In that layer's frames, each row has
  // `lengths` in this chunk and has had `positions` before it.
  void Enter(int64_t layer, Value lengths, Value positions);
  // Puts x [batch, time, dim] behind the `count` frames before it, which at first are zeros.
  Value Behind(const std::string& name, Value x, int64_t dim, int64_t count);
  // The same for attention's keys or values, with as many frames as PastOf says.
  Value WithPast(const std::string& name, Value x, int64_t dim,
                 std::optional<int64_t> left_context);
  Past PastOf(const Window& window);

 private:
  // How many frames a state that grows has, once the rows have had `positions`.
  Value Grown(Value positions, std::optional<int64_t> left_context);
  std::string StateName(const std::string& name) const;

  Builder& b_;
  std::vector<Value> next_;
  int64_t layer_ = 0;
  Value lengths_;
  Value positions_;
};

}  // namespace cairn::graph
