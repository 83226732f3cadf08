// The states that a graph carries from one call to the next, as its last inputs and outputs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "worker/graph/block_parts.h"

namespace cairn::graph {

// Attention can stream only with chunks of at most this many frames. A left context of up to this
// many frames is kept in a state of fixed size, and a longer one in a state that grows.
inline constexpr int64_t kMostFixedFrames = 1024;

// Fails, with the remedy, unless attention of that window can stream.
absl::Status CheckStreams(const Window& window);

// Picks from each row of x [batch, time, dim] the frames at its int64 `places` [batch, count]. The
// result is [batch, count, dim].
Value FramesAt(Builder& b, Value x, Value places, int64_t dim);
// The largest of the int64 `numbers` [batch], as a size.
Value Largest(Builder& b, Value numbers);

class Stream {
 public:
  explicit Stream(Builder& builder) : b_(builder) {}

  // Adds an input to the graph. `shape` leaves out the batch axis, which is put before it.
  Value AddInput(std::string name, std::vector<Size> shape,
                 formats::DType dtype = formats::DType::kFloat32);
  // Adds a state's value for the next call. Call it in the order in which the states became inputs.
  void AddNext(Value state) { next_.push_back(state); }
  // Takes the builder's graph, whose outputs are these and then the next states.
  Graph Finish(std::vector<Value> outputs);

  // Starts a layer, to which the methods below then apply. In that layer's frames, each row has
  // `lengths` in this chunk and has had `positions` before it.
  void Enter(int64_t layer, Value lengths, Value positions);
  // Returns x [batch, time, dim] with the stream's previous `count` frames put before it. It adds
  // the state that holds those frames, which are zeros at the start of an utterance.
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
