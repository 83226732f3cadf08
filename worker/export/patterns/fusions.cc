// Patterns that replace several operators by one.
#include <cmath>
#include <numbers>

#include "worker/export/constants.h"
#include "worker/export/patterns/patterns.h"

namespace cairn::exporter {
namespace {

bool IsAbout(Tensor x, double number) {
  const std::optional<Real> known = ScalarIn(x);
  return known && std::abs(*known - number) <= 1e-6 * std::abs(number);
}

// If `x` is the commutative `op` of `number` and something, that something.
Tensor Beside(Tensor x, std::string_view op, double number) {
  const Node* node = MadeBy(x, op);
  if (node == nullptr) return {};
  return IsAbout(node->in(1), number)   ? node->in(0)
         : IsAbout(node->in(0), number) ? node->in(1)
                                        : Tensor();
}

// If `x` is something times `factor`, that something.
Tensor Unscaled(Tensor x, double factor) {
  const Node* quotient = MadeBy(x, "Div");
  return quotient && IsAbout(quotient->in(1), 1 / factor) ? quotient->in(0)
                                                          : Beside(x, "Mul", factor);
}

// If `x` is something to the power of `exponent`, that something.
Tensor Root(Tensor x, int exponent) {
  if (exponent == 1) return x;
  if (const Node* power = MadeBy(x, "Pow")) {
    return IsAbout(power->in(1), exponent) ? power->in(0) : Tensor();
  }
  const Node* product = MadeBy(x, "Mul");
  if (product == nullptr) return {};
  for (const int side : {0, 1}) {
    if (Root(product->in(side), exponent - 1).value == product->inputs[1 - side]) {
      return product->in(1 - side);
    }
  }
  return {};
}

// Whether `gate` is 1 + erf(x / sqrt 2) ("none"), or its approximation ("tanh").
std::optional<std::string> GeluGate(Tensor gate, Tensor x) {
  const Tensor curve = Beside(gate, "Add", 1);
  if (const Node* erf = MadeBy(curve, "Erf")) {
    if (Unscaled(erf->in(0), 1 / std::numbers::sqrt2).value == x.value) return "none";
  }
  const Node* tanh = MadeBy(curve, "Tanh");
  const Node* sum =
      tanh ? MadeBy(Unscaled(tanh->in(0), std::sqrt(2 / std::numbers::pi)), "Add") : nullptr;
  if (sum == nullptr || sum->inputs[0] != x.value) return std::nullopt;
  if (Root(Unscaled(sum->in(1), 0.044715), 3).value == x.value) return "tanh";
  return std::nullopt;
}

Tensor Gelu(const Node& node) {
  if (node.out().builder().opset() < 20) return {};
  const Node* whole = MadeBy(Unscaled(node.out(), 0.5), "Mul");
  if (whole == nullptr && node.op != "Mul") return {};
  for (const int side : {0, 1}) {
    // The half may be on the product, on x, or on the gate.
    std::vector<std::pair<Tensor, Tensor>> readings;
    if (whole != nullptr) readings.emplace_back(whole->in(side), whole->in(1 - side));
    if (node.op == "Mul") {
      readings.emplace_back(Unscaled(node.in(side), 0.5), node.in(1 - side));
      readings.emplace_back(node.in(side), Unscaled(node.in(1 - side), 0.5));
    }
    for (const auto& [x, gate] : readings) {
      const std::optional<std::string> kind = x ? GeluGate(gate, x) : std::nullopt;
      if (kind) return Op("Gelu", {x}, {{"approximate", *kind}});
    }
  }
  return {};
}

struct Normalized {
  Tensor x;
  double epsilon;
};

// Matches x / sqrt(mean(x * x) + epsilon).
std::optional<Normalized> MatchNormalized(const Node& node) {
  Tensor x, divisor;
  if (node.op == "Div") std::tie(x, divisor) = std::pair(node.in(0), node.in(1));
  for (const int side : {0, 1}) {
    const Node* inverse = node.op == "Mul" ? MadeBy(node.in(side), "Reciprocal") : nullptr;
    if (inverse != nullptr) std::tie(x, divisor) = std::pair(node.in(1 - side), inverse->in(0));
  }
  const Node* root = MadeBy(divisor, "Sqrt");
  const Node* sum = root ? MadeBy(root->in(0), "Add") : nullptr;
  if (sum == nullptr || !Known(sum->in(1)) || sum->in(1).rank() > 0) return std::nullopt;
  if (Root(Averaged(sum->in(0)), 2).value != x.value) return std::nullopt;
  if (x.dim(-1).fixed < 0 || x.dtype() == DType::kFloat64) return std::nullopt;
  return Normalized{x, static_cast<double>(*Known(sum->in(1)))};
}

// The scale is all ones. NormAffine replaces it if a product with the real scale follows.
Tensor Normalization(const char* op, Tensor x, double epsilon) {
  const int64_t size = x.dim(-1).fixed;
  const Tensor ones = x.builder().Numbers(x.dtype(), {size}, std::vector<Real>(size, 1));
  return Op(op, {x, ones}, {{"axis", -1}, {"epsilon", epsilon}});
}

Tensor LayerNorm(const Node& node) {
  const std::optional<Normalized> match = MatchNormalized(node);
  if (!match || !Uncentred(match->x)) return {};
  // The operator gets the centred input, for the reason that the converter of layer_norm gives.
  return Normalization("LayerNormalization", match->x, match->epsilon);
}

Tensor RmsNorm(const Node& node) {
  const std::optional<Normalized> match = MatchNormalized(node);
  if (!match || match->x.builder().opset() < 23) return {};
  return Normalization("RMSNormalization", match->x, match->epsilon);
}

// Moves a scale or a shift that follows a normalisation into it.
Tensor NormAffine(const Node& node) {
  if (node.op != "Mul" && node.op != "Add") return {};
  for (const int side : {0, 1}) {
    const Node* norm = MadeBy(node.in(side), "LayerNormalization");
    if (norm == nullptr && node.op == "Mul") norm = MadeBy(node.in(side), "RMSNormalization");
    const Tensor other = node.in(1 - side);
    if (!norm || norm->outputs.size() > 1 || norm->out()->uses > 1 || norm->in(2)) continue;
    if (!other->data || other->shape != norm->in(1)->shape) continue;
    if (node.op == "Add") return Op(norm->op, {norm->in(0), norm->in(1), other}, norm->attributes);
    const Value& scale = *norm->inputs[1];
    if (!scale.data) continue;
    const auto ones = Encode(*scale.dtype, Product(*FixedShape(scale)), [](int64_t) { return 1; });
    if (*ones == *scale.data) return Op(norm->op, {norm->in(0), other}, norm->attributes);
  }
  return {};
}

// Folds an inference batch norm into the convolution or linear layer before it.
Tensor BatchNorm(const Node& node) {
  if (node.op != "BatchNormalization" || node.in(0)->uses > 1) return {};
  const Node* layer = nullptr;
  for (const char* op : {"Conv", "ConvTranspose", "Gemm"}) {
    if (layer == nullptr) layer = MadeBy(node.in(0), op);
  }
  if (layer == nullptr || layer->in(1)->uses > 1) return {};
  const Tensor weight = layer->in(1), bias = layer->in(2);
  for (const Tensor it : {weight, bias, node.in(1), node.in(2), node.in(3), node.in(4)}) {
    if (it && !it->data) return {};
  }
  const int64_t channels = node.in(1).dim(0).fixed;
  const bool by_rows = layer->op == "Conv" || layer->Get<int64_t>("transB", 0) == 1;
  const int axis = by_rows ? 0 : 1;
  if (weight.dim(axis).fixed != channels || (bias && bias->shape != node.in(1)->shape)) return {};
  std::vector<Real> scales, shifts;
  for (int64_t i = 0; i < channels; ++i) {
    const auto at = [&](Tensor it) { return it ? ElementOf(*it.value, i) : 0; };
    scales.push_back(at(node.in(1)) / std::sqrt(at(node.in(4)) + node.Get("epsilon", 1e-5)));
    shifts.push_back((at(bias) - at(node.in(3))) * scales.back() + at(node.in(2)));
  }
  Builder& builder = weight.builder();
  const Ints shape = *FixedShape(*weight.value);
  const int64_t inner = Product({shape.begin() + axis + 1, shape.end()});
  const auto scaled = [&](int64_t i) {
    return ElementOf(*weight.value, i) * scales[i / inner % channels];
  };
  const Tensor new_weight =
      builder.Constant(weight.dtype(), shape, Encode(weight.dtype(), Product(shape), scaled),
                       weight->name + ".folded");
  const Tensor new_bias = builder.Numbers(weight.dtype(), {channels}, shifts);
  builder.Rename(new_bias, node.in(2)->name + ".folded");
  new_weight->is_weight = new_bias->is_weight = true;
  return Op(layer->op, {layer->in(0), new_weight, new_bias}, layer->attributes);
}

Tensor Gemm(const Node& node) {
  const Node* product = node.op == "Add" ? MadeBy(node.in(0), "MatMul") : nullptr;
  if (!product || product->out()->uses > 1 || !IsFloat(node.out().dtype())) return {};
  if (product->in(0).rank() != 2 || product->in(1).rank() != 2) return {};
  if (node.out()->shape != product->out()->shape) return {};
  return Op("Gemm", {product->in(0), product->in(1), node.in(1)});
}

}  // namespace

Patterns FusionPatterns() {
  static constexpr Pattern kPatterns[] = {{"Gelu", Gelu},       {"LayerNorm", LayerNorm},
                                          {"RmsNorm", RmsNorm}, {"NormAffine", NormAffine},
                                          {"Gemm", Gemm},       {"BatchNorm", BatchNorm}};
  return kPatterns;
}

}  // namespace cairn::exporter
