// Matrix products and distances.
#include <algorithm>

#include "worker/export/converters/converters.h"

namespace cairn::exporter {
namespace {

Tensor Linear(Call& c) {
  const Tensor x = c.Get("input"), weight = c.Get("weight"), bias = c.Get("bias");
  if (x.rank() == 2 && weight.rank() == 2 && IsFloat(x.dtype())) {
    return Op("Gemm", {x, weight, bias}, {{"transB", 1}});
  }
  const Tensor product = MatMul(x, SwapAxes(weight, 0, 1));
  return bias ? product + bias : product;
}

// With a beta of 0, PyTorch ignores `self`, and so any NaN in it.
Tensor AddTo(const Call& c, Tensor product) {
  product = product * c.Float("alpha", 1);
  return c.Float("beta", 1) == 0 ? product : product + c.Self() * c.Float("beta", 1);
}

// Two operands as one batched product, which runtimes do faster than Einsum. Null if it is not one.
Tensor AsMatMul(const std::string& equation, Tensor a, Tensor b) {
  const size_t comma = equation.find(','), arrow = equation.find("->");
  if (arrow == std::string::npos || equation.find('.') != std::string::npos) return {};
  const std::string left = equation.substr(0, comma), result = equation.substr(arrow + 2);
  const std::string right = equation.substr(comma + 1, arrow - comma - 1);
  // Each letter is an axis of both operands and the result (batch), of only `a` and the result
  // (rows), of only `b` and the result (columns), or of both operands but not the result (summed).
  std::string batch, rows, columns, summed;
  for (const char letter : left + right) {
    const auto in_a = std::ranges::count(left, letter), in_b = std::ranges::count(right, letter);
    const bool kept = result.find(letter) != std::string::npos;
    if (in_a > 1 || in_b > 1 || (!kept && in_a != in_b)) return {};
    if (!kept && a.dim(left.find(letter)) != b.dim(right.find(letter))) return {};
    std::string& kind = !kept ? summed : in_a == in_b ? batch : in_a ? rows : columns;
    if (kind.find(letter) == std::string::npos) kind += letter;
  }
  if (summed.size() != 1 || rows.empty() || columns.empty()) return {};
  // All but one of the rows' and columns' axes are broadcast like a batch.
  std::string outer;
  for (const char letter : result) {
    if (letter != rows.back() && letter != columns.back()) outer += letter;
  }
  const auto arrange = [](Tensor x, const std::string& has, const std::string& wanted) {
    Ints order, missing;
    for (int64_t i = 0; i < std::ssize(wanted); ++i) {
      const size_t place = has.find(wanted[i]);
      if (place != std::string::npos) order.push_back(static_cast<int64_t>(place));
      if (place == std::string::npos) missing.push_back(i);
    }
    return Unsqueeze(Permute(x, order), missing);
  };
  return arrange(MatMul(arrange(a, left, outer + rows.back() + summed),
                        arrange(b, right, outer + summed + columns.back())),
                 outer + rows.back() + columns.back(), result);
}

Tensor Einsum(Call& c) {
  std::string equation = c.Text("equation");
  std::erase(equation, ' ');
  const Tensors in = Promoted(c.List("tensors"));
  if (const Tensor product = in.size() == 2 ? AsMatMul(equation, in[0], in[1]) : Tensor()) {
    return product;
  }
  // ONNX has small letters only, and no ellipses of different lengths.
  const auto plain = [](char it) { return it != '.' && (it < 'A' || it > 'Z'); };
  if (!std::ranges::all_of(equation, plain)) Refuse("it has capitals or an ellipsis");
  return Op("Einsum", {in.begin(), in.end()}, {{"equation", equation}});
}

Tensor Distances(Tensor a, Tensor b, double order) {
  return Norm(Unsqueeze(a, {-2}) - Unsqueeze(b, {-3}), order, {-1}, false);
}

}  // namespace

Tensor MatMul(Tensor a, Tensor b) {
  // ONNX Runtime's fusions go wrong on vectors.
  if (a.rank() == 1) return Squeeze(MatMul(Unsqueeze(a, {0}), b), {b.rank() == 1 ? -1 : -2});
  if (b.rank() == 1) return Squeeze(MatMul(a, Unsqueeze(b, {1})), {-1});
  return Op("MatMul", {a, b});
}

void AddProducts(Dispatcher& t) {
  t.Add("linear", "input weight bias", Linear);
  t.Add("matmul linalg_matmul mm bmm mv dot", "self other",
        [](Call& c) { return MatMul(c.Self(), c.Get("other")); });
  t.Add("addmm addmv baddbmm", "self a b",
        [](Call& c) { return AddTo(c, MatMul(c.Get("a"), c.Get("b"))); });
  t.Add("addbmm", "self a b",
        [](Call& c) { return AddTo(c, Reduce("Sum", MatMul(c.Get("a"), c.Get("b")), {0})); });
  t.Add("outer", "self vec2", [](Call& c) {
    const Tensors in = Promoted({c.Self(), c.Get("vec2")});
    return Unsqueeze(in[0], {1}) * in[1];
  });
  t.Add("einsum", "equation tensors", Einsum);
  t.Add("bilinear", "input1 input2 weight bias", [](Call& c) {
    const Tensor weight = c.Get("weight"), x = c.Get("input1");
    const Tensor halfway = Reshape(MatMul(x, Flatten(SwapAxes(weight, 0, 1), 1)),
                                   {ShapeOf(x, 0, -1), Size(weight, 0), Size(weight, 2)});
    const Tensor y = Squeeze(MatMul(halfway, Unsqueeze(c.Get("input2"), {-1})), {-1});
    return c.Has("bias") ? y + c.Get("bias") : y;
  });
  t.Add("cdist _cdist_forward _euclidean_dist", "x1 x2 p",
        [](Call& c) { return Distances(c.Get("x1"), c.Get("x2"), c.Float("p", 2)); });
  t.Add("pdist _pdist_forward", "self p", [](Call& c) {
    const Tensor rows = Range(Size(c.Self(), 0));
    return Op("Compress",
              {Flatten(Distances(c.Self(), c.Self(), c.Float("p", 2))),
               Flatten(Less(Unsqueeze(rows, {1}), rows))},
              {{"axis", 0}});
  });
}

}  // namespace cairn::exporter
