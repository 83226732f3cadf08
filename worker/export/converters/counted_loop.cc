// A Python loop over a size, which capture has turned into one call with a body
// (client/python/cairn/export/_symbolic/loop_graph.py).
#include <algorithm>

#include "worker/export/converters/converters.h"

namespace cairn::exporter {
namespace {

constexpr int64_t kLastValue = -1;  // In place of an axis to join along.

// The arguments after the body are the first index, the end, the number of carried values, an axis
// for each further result, and then the carried and other operands. The loop runs at least once.
// Carried values go from one iteration to the next. Each further result of the body is called a
// piece: the pieces of all iterations are joined along its axis, or only the last one is kept.
class CountedLoop {
 public:
  explicit CountedLoop(const Call& c)
      : call_(c),
        builder_(c.builder),
        body_(c.node.subgraphs.at(0)),
        carried_(c.Int("carried")),
        axes_(c.IntList("axes")),
        operands_(c.ListFrom(5)) {
    if (std::ranges::any_of(operands_, [](Tensor it) { return it.imaginary != nullptr; })) {
      Refuse("the loop works on complex numbers; use torch.view_as_real");
    }
  }

  Tensors Convert() {
    const Tensor first = call_.Get("first", DType::kInt64);
    const Tensor count = call_.Get("end", DType::kInt64) - first;
    Operands inputs = {count, builder_.Scalar(DType::kBool, 1)};
    Tensors state = {builder_.NewValue("iteration", DType::kInt64, Shape()),
                     builder_.NewValue("goes_on", DType::kBool, Shape())};
    for (size_t i = 0; i < carried_; ++i) {
      const graph::ValueInfo& info = body_.infos.at(body_.inputs.at(i + 1).id);
      inputs.emplace_back(operands_[i]);
      state.push_back(builder_.NewValue("state", info.dtype, info.shape));
    }
    for (size_t i = 0; i < axes_.size(); ++i) {
      if (IsStacked(i)) continue;
      const graph::ValueInfo& info = Piece(i);
      const bool is_last = axes_[i] == kLastValue;
      inputs.emplace_back(is_last
                              ? builder_.Numbers(info.dtype, Ints(info.shape.size() + 1, 0), {})
                              : Verbatim("SequenceEmpty", {}, {{"dtype", OnnxType(info.dtype)}}));
      state.push_back(builder_.NewValue("state", std::nullopt, std::nullopt));
    }
    Graph* const body = builder_.Subgraph(state, [&] { return Step(first, state); });
    return Joined(
        Ops("Loop", inputs, {{"body", body}}, static_cast<int>(body->outputs.size() - 1)));
  }

 private:
  const graph::ValueInfo& Piece(size_t i) const {
    return body_.infos.at(body_.outputs.at(carried_ + i).id);
  }

  // Pieces whose size is 1 along their axis are stacked by ONNX's Loop itself. Others may differ in
  // size, so they are collected in an ONNX sequence and joined after the loop.
  bool IsStacked(size_t i) const {
    return axes_[i] != kLastValue && Piece(i).shape.at(axes_[i]).fixed == 1;
  }

  Tensor Verbatim(std::string op, std::vector<Value*> inputs, Attributes attributes = {}) const {
    return builder_.Add({.op = std::move(op),
                         .inputs = std::move(inputs),
                         .attributes = std::move(attributes),
                         .verbatim = true},
                        1)[0];
  }

  // Whether to go on, the next state, and the pieces to stack.
  Tensors Step(Tensor first, const Tensors& state) const {
    Tensors inputs = operands_;
    std::copy_n(state.begin() + 2, carried_, inputs.begin());
    inputs.insert(inputs.begin(), state[0] + first);
    const Tensors results = call_.context.Inline(body_, inputs);
    Tensors next = {state[1]}, stacked;
    next.insert(next.end(), results.begin(), results.begin() + carried_);
    for (size_t i = 0; i < axes_.size(); ++i) {
      const Tensor piece = results.at(carried_ + i);
      if (piece.imaginary) Refuse("the loop gives complex numbers; use torch.view_as_real");
      if (IsStacked(i)) {
        stacked.push_back(Squeeze(piece, {axes_[i]}));
      } else if (axes_[i] == kLastValue) {
        next.push_back(Unsqueeze(piece, {0}));  // So that its first value can be empty.
      } else {
        next.push_back(Verbatim("SequenceInsert", {state[next.size() + 1].value, piece.value}));
      }
    }
    next.insert(next.end(), stacked.begin(), stacked.end());
    return next;
  }

  // The call's results, which leave out the carried values.
  Tensors Joined(const Tensors& outputs) const {
    size_t stacked = outputs.size();
    for (size_t i = 0; i < axes_.size(); ++i) stacked -= IsStacked(i);
    Tensors results;
    for (size_t i = 0, kept = carried_; i < axes_.size(); ++i) {
      Tensor it = outputs[IsStacked(i) ? stacked++ : kept++];
      if (!IsStacked(i) && axes_[i] != kLastValue) {
        results.push_back(Verbatim("ConcatFromSequence", {it.value}, {{"axis", axes_[i]}}));
        continue;
      }
      it->dtype = Piece(i).dtype;
      it->shape.emplace(Piece(i).shape.size() + !IsStacked(i));
      std::ranges::generate(*it->shape, [&] { return builder_.UnknownDim(); });
      results.push_back(IsStacked(i) ? MoveAxis(it, 0, axes_[i]) : Squeeze(it, {0}));
    }
    return results;
  }

  const Call& call_;
  Builder& builder_;
  const graph::Graph& body_;
  const size_t carried_;
  const Ints axes_;
  const Tensors operands_;
};

}  // namespace

void AddCountedLoop(Dispatcher& t) {
  t.Add("higher_order::counted_loop", "body first end carried axes",
        [](Call& c) { return CountedLoop(c).Convert(); });
}

}  // namespace cairn::exporter
