// Activation functions, softmax and dropout.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>

#include "worker/export/converters/formulas.h"

namespace cairn::exporter {
namespace {

Tensor Gelu(Call& c) {
  const Tensor x = c.Self();
  const std::string kind = c.Text("approximate", "none");
  if (c.builder.opset() >= 20) return Op("Gelu", {x}, {{"approximate", kind}});
  if (kind == "none") return x * (Op("Erf", {x / std::numbers::sqrt2}) + 1) * 0.5;
  const Tensor inner = (x + Op("Pow", {x, 3}) * 0.044715) * std::sqrt(2 / std::numbers::pi);
  return x * 0.5 * (Op("Tanh", {inner}) + 1);
}

// log(1 + exp(x)). Unlike ONNX Runtime's Softplus, it keeps its relative precision far below zero.
Tensor Softplus(Tensor x) { return Max(x, 0) + Log1p(Op("Exp", {-Op("Abs", {x})})); }

Tensor Softmax(const Call& c, const char* op) {
  const Tensor x = c.Get("self", c.ResultType(c.Self().dtype()));
  if (x.rank() == 0) return Item(Op(op, {Unsqueeze(x, {0})}));
  if (x.dtype() == DType::kFloat64 && std::string_view(op) == "LogSoftmax") {
    // ONNX Runtime's LogSoftmax of float64 turns NaN into numbers, so it is written out.
    const Tensor shifted = x - Reduce("Max", x, {c.Axis("dim")}, true);
    return shifted - Log(Reduce("Sum", Exp(shifted), {c.Axis("dim")}, true));
  }
  return Op(op, {x}, {{"axis", c.Axis("dim")}});
}

Tensors Dropout(Call& c) {
  const Tensor x = c.Get("input");
  if (c.Flag("train", true) && c.Float("p") > 0) {
    return Ops("Dropout", {x, c.Get("p", DType::kFloat32), c.builder.Scalar(DType::kBool, 1)}, {},
               2);
  }
  return {x, c.Wants(1) ? Full(c.builder, {ShapeOf(x)}, DType::kBool, 1) : Tensor()};
}

// Replaces a Sigmoid by PyTorch's formula. It does so in the node's own place, so that the node's
// other users share the result.
void SpellOutSigmoid(Node& node) {
  Builder& builder = node.out().builder();
  for (Graph* home : {builder.current, &builder.main}) {
    std::vector<Node*>& nodes = home->nodes;
    const auto place = std::ranges::find(nodes, &node) - nodes.begin(), end = std::ssize(nodes);
    if (place == end) continue;
    Graph* const current = std::exchange(builder.current, home);
    const Group* const group = std::exchange(builder.group, node.group);
    const Tensor exact = Op("Reciprocal", {Exp(-Widened(node.in(0))) + 1});
    node.inputs = {Cast(exact, node.out().dtype()).value};
    node.op = "Identity";
    std::rotate(nodes.begin() + place, nodes.begin() + end, nodes.end());
    builder.current = current;
    builder.group = group;
    return;
  }
}

// Whether only the absolute error of a small operand matters to the result. The search for sigmoids
// stops at such a node. It also stops at Log, whose converter has searched its operand already.
bool HidesSmallValues(const Node& node) {
  static const std::set<std::string_view> ops = {"Conv",  "ConvTranspose", "Einsum",     "Exp",
                                                 "Gemm",  "Log",           "LogSoftmax", "MatMul",
                                                 "Shape", "Softmax",       "Tanh"};
  return ops.contains(node.op) || node.op.ends_with("Normalization");
}

}  // namespace

Tensor WithExactSigmoids(Tensor x, bool also_in_variances) {
  std::set<std::pair<const Node*, bool>> seen;
  // The values to visit, each with whether a root is taken of it on the way to `x`.
  for (std::vector<std::pair<Value*, bool>> pending = {{x.value, false}}; !pending.empty();) {
    const auto [value, is_under_root] = pending.back();
    pending.pop_back();
    Node* node = value && value->dtype && IsFloat(*value->dtype) ? value->producer : nullptr;
    if (!node || node->verbatim || HidesSmallValues(*node)) continue;
    if (!seen.emplace(node, is_under_root).second) continue;
    // A written-out normalisation takes the root of a mean, and must not slow down the gates
    // before it.
    if (!also_in_variances && is_under_root && node->op == "ReduceMean") continue;
    if (node->op == "Sigmoid") {
      SpellOutSigmoid(*node);
      continue;
    }
    const bool is_root = node->op == "Sqrt" || node->op == "Pow";
    for (Value* input : node->inputs) pending.emplace_back(input, is_under_root || is_root);
  }
  return x;
}

void AddActivations(Dispatcher& t) {
  t.Add("relu", "self", [](Call& c) {
    return IsFloat(c.Self().dtype()) ? Op("Relu", {c.Self()}) : Max(c.Self(), 0);
  });
  t.Add("relu6", "self", [](Call& c) { return Clip(c.Self(), 0, 6); });
  t.Add("hardtanh", "self min_val max_val",
        [](Call& c) { return Clip(c.Self(), c.Float("min_val", -1), c.Float("max_val", 1)); });
  t.Add("leaky_relu", "self negative_slope", [](Call& c) {
    return Op("LeakyRelu", {c.Self()}, {{"alpha", c.Float("negative_slope", 0.01)}});
  });
  t.Add("prelu", "self weight", [](Call& c) {
    const Tensor x = c.Self(), slopes = Flatten(c.Get("weight"));
    return Op("PRelu", {x, x.rank() < 2 ? Item(slopes) : AlongAxis(slopes, 1, x.rank())});
  });
  t.Add("_prelu_kernel", "self weight",
        [](Call& c) { return Op("PRelu", {c.Self(), c.Get("weight")}); });
  t.Add("elu", "self alpha scale input_scale", [](Call& c) {
    const Tensor x = c.Self();
    const double alpha = c.Float("alpha", 1), inner = c.Float("input_scale", 1);
    if (inner == 1) return Op("Elu", {x}, {{"alpha", alpha}}) * c.Float("scale", 1);
    return Where(Less(0, x), x, Expm1(x * inner) * alpha) * c.Float("scale", 1);
  });
  t.Add("selu", "self", [](Call& c) { return Op("Selu", {c.Self()}); });
  t.Add("celu", "self alpha", [](Call& c) {
    const Tensor x = c.Self();
    return Where(Less(0, x), x, Expm1(x / c.Float("alpha", 1)) * c.Float("alpha", 1));
  });
  t.Add("gelu", "self approximate", Gelu);
  t.Add("silu", "self", [](Call& c) {
    const Tensor x = c.Self();
    // ONNX Runtime fuses x * sigmoid(x) into an operator that it lacks for float64.
    return x.dtype() == DType::kFloat64 ? x / (Op("Exp", {-x}) + 1) : x * Op("Sigmoid", {x});
  });
  const auto rrelu = [](Call& c) {
    if (c.Flag("training")) Refuse("the module is training; call eval() first");
    const double slope = (c.Float("lower", 1.0 / 8) + c.Float("upper", 1.0 / 3)) / 2;
    return Tensors{Op("LeakyRelu", {c.Self()}, {{"alpha", slope}}), c.Get("noise")};
  };
  t.Add("rrelu", "self lower upper training", rrelu);
  t.Add("rrelu_with_noise_functional", "self noise lower upper training", rrelu);
  t.Add("mish", "self",
        [](Call& c) { return c.Self() * Op("Tanh", {Op("Softplus", {c.Self()})}); });
  t.Add("hardswish", "self", [](Call& c) { return Op("HardSwish", {c.Self()}); });
  t.Add("hardsigmoid", "self",
        [](Call& c) { return Op("HardSigmoid", {c.Self()}, {{"alpha", 1.0 / 6}, {"beta", 0.5}}); });
  t.Add("softplus", "self beta threshold", [](Call& c) {
    const double beta = c.Float("beta", 1);
    const Tensor scaled = c.Self() * beta;
    return Where(Less(c.Float("threshold", 20), scaled), c.Self(), Softplus(scaled) / beta);
  });
  t.Add("log_sigmoid log_sigmoid_forward", "self", [](Call& c) { return -Softplus(-c.Self()); });
  t.Add("threshold", "self threshold value", [](Call& c) {
    const Tensor x = c.Self();
    return Where(Op("LessOrEqual", {x, c.Float("threshold")}), c.Float("value"), x);
  });
  t.Add("glu", "self dim", [](Call& c) {
    const Tensors halves =
        Ops("Split", {c.Self()}, {{"axis", c.Axis("dim", -1)}, {"num_outputs", 2}}, 2);
    return halves[0] * Op("Sigmoid", {halves[1]});
  });

  t.Add("_softmax softmax.int", "self dim", [](Call& c) { return Softmax(c, "Softmax"); });
  t.Add("_log_softmax log_softmax.int", "self dim",
        [](Call& c) { return Softmax(c, "LogSoftmax"); });
  t.Add("_safe_softmax", "self dim", [](Call& c) {
    const Tensor masked = Equal(Reduce("Max", c.Self(), c.Axes("dim"), true), -kInfinity);
    return Where(masked, 0, Softmax(c, "Softmax"));
  });

  t.Add("dropout native_dropout", "input p train", Dropout);
  t.Add("feature_dropout alpha_dropout feature_alpha_dropout", "input p train", [](Call& c) {
    if (c.Flag("train") && c.Float("p") > 0) Refuse("the module is training; call eval() first");
    return c.Get("input");
  });
}

}  // namespace cairn::exporter
