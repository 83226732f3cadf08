// Higher-order operators: branches, loops and wrapped regions.
#include "worker/export/converters/converters.h"

namespace cairn::exporter {
namespace {

Tensors Joined(Tensors first, const Tensors& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Calls the operator's function number `index`.
Tensors Run(const Call& c, size_t index, const Tensors& inputs) {
  const Tensors results = c.context.Inline(c.node.subgraphs.at(index), inputs);
  for (const Tensor result : results) {
    if (result.imaginary) Refuse("its function returns complex numbers; use torch.view_as_real");
  }
  return results;
}

Tensor Truth(Tensor x) { return Item(Cast(x, DType::kBool)); }

Tensors Cond(Call& c) {
  const auto branch = [&](size_t index) {
    return c.builder.Subgraph({}, [&] { return Run(c, index, c.List("operands")); });
  };
  const Tensor condition = Truth(c.Get("pred"));
  Graph* const then = branch(0);
  return Ops("If", {condition}, {{"then_branch", then}, {"else_branch", branch(1)}},
             static_cast<int>(then->outputs.size()));
}

Tensors WhileLoop(Call& c) {
  const Tensors carried = c.List("carried"), fixed = c.List("additional");
  const auto goes_on = [&](const Tensors& state) {
    return Truth(Run(c, 0, Joined(state, fixed)).at(0));
  };
  Operands inputs = {Tensor(), goes_on(carried)};
  inputs.insert(inputs.end(), carried.begin(), carried.end());
  Tensors state;
  for (const Tensor it : carried)
    state.push_back(c.builder.NewValue("state", it.dtype(), it.shape()));
  const Tensors counters = {c.builder.NewValue("iteration", DType::kInt64, Shape()),
                            c.builder.NewValue("goes_on", DType::kBool, Shape())};
  Graph* const body = c.builder.Subgraph(Joined(counters, state), [&] {
    const Tensors next = Run(c, 1, Joined(state, fixed));
    return Joined({goes_on(next)}, next);
  });
  return Ops("Loop", inputs, {{"body", body}}, static_cast<int>(carried.size()));
}

Tensors ScanOrMap(Call& c) {
  return Scan(c.List("init"), c.List("xs"), [&](const Tensors& inputs) {
    return Run(c, 0, Joined(inputs, c.List("additional")));
  });
}

// A plain scan that starts from the first row. Each step gives out the state that it was handed, so
// the outputs are the first row and then each running result.
Tensors AssociativeScan(Call& c) {
  Tensors first, rest;
  for (const Tensor x : c.List("xs")) {
    first.push_back(Select(x, 0, 0));
    // The repeated row keeps the scan from being empty; its result is cut off.
    rest.push_back(Concat({Slice(x, 0, 1, kEnd), Slice(x, 0, 0, 1)}, 0));
  }
  const Tensors out = Scan(first, rest, [&](const Tensors& inputs) {
    return Joined(Run(c, 0, Joined(inputs, c.List("additional"))),
                  {inputs.begin(), inputs.begin() + std::ssize(first)});
  });
  return {out.begin() + std::ssize(first), out.end()};
}

// A region whose inputs are the arguments from `first` on.
Tensors Region(const Call& c, size_t first) {
  return c.context.Inline(c.node.subgraphs.at(0), c.ListFrom(first));
}

}  // namespace

void AddControlFlow(Dispatcher& t) {
  t.Add("higher_order::cond", "pred then else operands", Cond);
  t.Add("higher_order::while_loop", "condition body carried additional", WhileLoop);
  t.Add("higher_order::scan", "step init xs additional", ScanOrMap);
  t.Add("higher_order::map_impl", "step xs additional", ScanOrMap);
  t.Add("higher_order::associative_scan", "step xs additional", AssociativeScan);
  t.Add("higher_order::wrap_with_set_grad_enabled higher_order::invoke_subgraph", "",
        [](Call& c) { return Region(c, 2); });
  // The result is a token that orders such calls.
  t.Add("higher_order::with_effects", "token op", [](Call& c) {
    if (c.Text("op") != "aten::_linalg_check_errors") Refuse(c.Text("op"), " has side effects");
    Call check = c;
    check.arguments.erase(check.arguments.begin(), check.arguments.begin() + 2);
    BuiltInConverters().Find(c.Text("op"))(check);
    return c.builder.Numbers(DType::kFloat32, {0}, {});
  });
  t.Add("higher_order::wrap_with_autocast", "device dtype enabled", [](Call& c) {
    if (c.Flag("enabled") && c.Text("device") == "cpu") {
      Refuse("autocast changes types out of sight; cast the tensors explicitly");
    }
    return Region(c, 5);
  });
}

}  // namespace cairn::exporter
