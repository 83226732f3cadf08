#include "worker/graph/stream.h"

#include "base/status.h"

namespace cairn::graph {
namespace {

bool HasFixedPast(std::optional<int64_t> left_context) {
  return left_context && *left_context <= kMostFixedFrames;
}

}  // namespace

absl::Status CheckStreams(const Window& window) {
  if (!window.is_limited()) {
    return Invalid(
        "its attention sees the whole utterance; train it with `causal: true` or a `chunk_size`");
  }
  if (window.chunk <= kMostFixedFrames) return absl::OkStatus();
  return Invalid("it looks too far ahead; train it with a `chunk_size` of at most ",
                 kMostFixedFrames);
}

Value FramesAt(Builder& b, Value x, Value places, int64_t dim) {
  const Value rows = b.Range(0, b.Size(x, 0), 1, formats::DType::kInt64);
  const Value starts =
      b.Call("aten::mul.Scalar", {b.Call("aten::unsqueeze", {rows, 1}), b.Size(x, 1)});
  // This copies whole frames, and so is far faster than a gather of single elements.
  return b.Call("aten::embedding", {b.Reshape(x, {-1, dim}), b.Add(places, starts)});
}

Value Largest(Builder& b, Value numbers) {
  return b.Call("aten::item", {b.Call("aten::max", {numbers})});
}

Value Stream::AddInput(std::string name, std::vector<Size> shape, formats::DType dtype) {
  Graph& graph = b_.graph();
  graph.inputs.push_back(graph.NewValue());
  shape.insert(shape.begin(), {.expression = "batch"});
  graph.infos.resize(graph.value_count);
  graph.infos.back() = {std::move(name), ValueInfo::Kind::kTensor, dtype, std::move(shape)};
  return graph.inputs.back();
}

Graph Stream::Finish(std::vector<Value> outputs) {
  Graph& graph = b_.graph();
  graph.outputs = std::move(outputs);
  graph.outputs.insert(graph.outputs.end(), next_.begin(), next_.end());
  graph.infos.resize(graph.value_count);
  return std::move(graph);
}

void Stream::Enter(int64_t layer, Value lengths, Value positions) {
  layer_ = layer;
  lengths_ = lengths;
  positions_ = positions;
}

std::string Stream::StateName(const std::string& name) const {
  return absl::StrCat("layers.", layer_, ".", name);
}

Value Stream::Behind(const std::string& name, Value x, int64_t dim, int64_t count) {
  if (count == 0) return x;
  x = b_.Call("aten::cat", {List{AddInput(StateName(name), {{count}, {dim}}), x}, 1});
  // Each row's last frames end where its padding starts.
  const Value places = b_.Add(b_.Call("aten::unsqueeze", {lengths_, 1}),
                              b_.Range(0, count, 1, formats::DType::kInt64));
  AddNext(FramesAt(b_, x, places, dim));
  return x;
}

Value Stream::Grown(Value positions, std::optional<int64_t> left_context) {
  if (left_context) positions = b_.Call("aten::clamp_max", {positions, *left_context});
  return Largest(b_, positions);
}

Past Stream::PastOf(const Window& window) {
  if (HasFixedPast(window.left_context)) return {*window.left_context, positions_};
  return {Grown(positions_, window.left_context), positions_};
}

Value Stream::WithPast(const std::string& name, Value x, int64_t dim,
                       std::optional<int64_t> left_context) {
  if (HasFixedPast(left_context)) return Behind(name, x, dim, *left_context);
  const Value state =
      AddInput(StateName(name), {{.expression = absl::StrCat("past_", layer_)}, {dim}});
  // Once the longest utterance has ended, the state has more frames than are still needed.
  const Value past = Grown(positions_, left_context);
  const Value needed =
      b_.Call("aten::narrow", {state, 1, b_.Call("size::sub", {b_.Size(state, 1), past}), past});
  x = b_.Call("aten::cat", {List{needed, x}, 1});
  const Value first =
      b_.Call("size::sub", {past, Grown(b_.Add(positions_, lengths_), left_context)});
  const Value places = b_.Add(b_.Call("aten::unsqueeze", {lengths_, 1}),
                              b_.Range(first, past, 1, formats::DType::kInt64));
  AddNext(FramesAt(b_, x, b_.Call("aten::clamp_min", {places, 0}), dim));
  return x;
}

}  // namespace cairn::graph
