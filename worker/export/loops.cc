#include "worker/export/loops.h"

namespace cairn::exporter {
namespace {

// `record` has a state's values after each step. If the loop took no step, a runtime cannot know
// the state's sizes from it, so it is reshaped to [count, the state's sizes].
Tensor WithSizesOf(Tensor record, Tensor count, Tensor state) {
  Builder& builder = state.builder();
  record->dtype = state.dtype();
  record->shape.emplace();
  for (int axis = 0; axis <= state.rank(); ++axis) record->shape->push_back(builder.UnknownDim());
  const Node reshape{.op = "Reshape",
                     .inputs = {record.value, Pack(builder, {count, ShapeOf(state)}).value},
                     .attributes = {{"allowzero", 1}},
                     .verbatim = true};
  return builder.Add(reshape, 1)[0];
}

Tensors AddLoop(const Operand& most, const Tensors& states,
                const std::function<Tensor(const Tensors&)>& goes_on, const Step& step,
                int recorded) {
  Builder& builder = states.at(0).builder();
  const Tensor count = Pack(builder, {most});
  Operands inputs = {Item(count), goes_on ? Item(goes_on(states)) : Tensor()};
  Tensors inner = {builder.NewValue("step", DType::kInt64, Shape()),
                   builder.NewValue("goes_on", DType::kBool, Shape())};
  for (const Tensor state : states) {
    inputs.emplace_back(state);
    inner.push_back(builder.NewValue("state", state.dtype(), state.shape()));
  }
  Graph* const body = builder.Subgraph(inner, [&] {
    const Tensors next = step(inner[0], {inner.begin() + 2, inner.end()});
    Tensors outputs = {goes_on ? Item(goes_on(next)) : inner[1]};
    outputs.insert(outputs.end(), next.begin(), next.end());
    outputs.insert(outputs.end(), next.begin(), next.begin() + recorded);
    return outputs;
  });
  const int carried = static_cast<int>(states.size());
  Tensors results = Ops("Loop", inputs, {{"body", body}}, carried + recorded);
  for (int i = 0; i < carried; ++i) {
    results[i]->dtype = states[i].dtype();
    results[i]->shape = states[i].shape();
    if (i < recorded) results[carried + i] = WithSizesOf(results[carried + i], count, states[i]);
  }
  return results;
}

}  // namespace

Tensors Loop(const Operand& count, const Tensors& states, const Step& step, int recorded) {
  return AddLoop(count, states, nullptr, step, recorded);
}

Tensors LoopWhile(const Operand& most, const Tensors& states,
                  const std::function<Tensor(const Tensors&)>& goes_on, const Step& step) {
  return AddLoop(most, states, goes_on, step, 0);
}

Tensor IfElse(Tensor condition, const std::function<Tensor()>& then,
              const std::function<Tensor()>& otherwise) {
  if (const std::optional<Real> known = Known(condition)) return *known != 0 ? then() : otherwise();
  Builder& builder = condition.builder();
  Graph* const first = builder.Subgraph({}, [&] { return Tensors{then()}; });
  Graph* const second = builder.Subgraph({}, [&] { return Tensors{otherwise()}; });
  const Tensor a{first->outputs[0]}, b{second->outputs[0]};
  const Tensor result =
      Op("If", {Item(condition)}, {{"then_branch", first}, {"else_branch", second}});
  result->dtype = a.dtype();
  result->shape = a.shape();
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.dim(axis) != b.dim(axis)) result->shape->at(axis) = builder.UnknownDim();
  }
  return result;
}

}  // namespace cairn::exporter
