#include "worker/export/builder.h"

#include <algorithm>
#include <numeric>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "worker/export/constants.h"

namespace cairn::exporter {
namespace {

constexpr int64_t kSmall = 64;  // Elements.

// The type to compute `op` in, so that ONNX Runtime has a CPU kernel. It widens float16 itself.
DType KernelType(const std::string& op, DType type) {
  static const auto kernels = [] {
    // Each row has the types that have kernels besides float32, and then the operators. The letters
    // are d: float64, l: int64, i: int32, s: int16, c: int8, u: uint8, b: bool.
    const std::pair<std::string_view, std::string_view> rows[] = {
        {"",
         "Acos Acosh Asin Asinh Atan Atanh AveragePool Celu Col2Im Conv ConvTranspose Det Elu "
         "Erf GRU Gelu GridSample HardSigmoid HardSwish InstanceNormalization LSTM LeakyRelu "
         "Cosh PRelu RNN Resize Selu Sinh Softplus Tan"},
        {"d",
         "BatchNormalization Ceil DFT Dropout Exp Floor Gemm IsInf IsNaN LayerNormalization "
         "Log LogSoftmax MaxPool RMSNormalization Reciprocal Round STFT Sigmoid Sin Softmax "
         "Sqrt Tanh"},
        {"dl", "Trilu Unique"},
        {"dli",
         "ArgMax ArgMin CumSum Einsum MatMul Pow Range ReduceL1 ReduceL2 ReduceMax "
         "ReduceMean ReduceMin ReduceProd ReduceSum TopK"},
        {"dliu", "Where"},
        {"dlicu", "Clip"},
        {"dlicub", "Pad"},
        {"dlisc", "Neg"},
        {"dlib", "Equal"},
        {"dliscu", "Abs Add Div Mod Mul Sign Sub"},
        {"dli", "Greater GreaterOrEqual Less LessOrEqual Max Min"},
        {"dliscub", "Expand Tile"},
        {"d", "Relu"},
        {"", "Cos"}};
    std::unordered_map<std::string, std::string_view> table;
    for (const auto& [types, ops] : rows) {
      for (const std::string_view name : absl::StrSplit(ops, ' ')) table.emplace(name, types);
    }
    return table;
  }();
  if (type == DType::kFloat32 || type == DType::kFloat16) return type;
  const auto found = kernels.find(op);
  if (found == kernels.end()) return type;
  const auto has = [&](DType it) {
    constexpr std::string_view kLetters = "fdhBliscub";  // In the order of DType.
    return found->second.find(kLetters[static_cast<int>(it)]) != std::string_view::npos;
  };
  if (has(type)) return type;
  if (IsFloat(type)) return DType::kFloat32;
  if (type != DType::kInt64 && has(DType::kInt32)) return DType::kInt32;
  if (has(DType::kInt64)) return DType::kInt64;
  return has(DType::kFloat64) ? DType::kFloat64 : DType::kFloat32;
}

// How many of an operator's first inputs have its type; the others are indices or options.
size_t TypedInputs(const Node& node) {
  const bool has_options = node.op.starts_with("Reduce") || node.op == "CumSum" ||
                           node.op == "TopK" || node.op == "Trilu" || node.op == "Resize" ||
                           node.op == "Col2Im";
  return has_options ? 1 : node.inputs.size();
}

// The sizes that the node's result holds as its elements (Value::sizes), if they are known. They
// let ONNX infer the shape of a Reshape or an Expand that takes this result.
std::optional<Shape> SizesIn(const Node& node) {
  const Tensor x = node.in(0);
  if (node.op == "Shape" && x->shape) {
    return Shape(x.shape().begin() + node.Get<int64_t>("start", 0),
                 x.shape().begin() + node.Get<int64_t>("end", x.rank()));
  }
  if (node.op == "Squeeze" || node.op == "Unsqueeze") return x->sizes;
  if (node.op != "Concat" || x->dtype != DType::kInt64 || !x->shape || x.rank() != 1) return {};
  Shape all;
  for (Value* part : node.inputs) {
    const int64_t count = part->shape ? part->shape->at(0).fixed : -1;
    if (count < 0 || count > kSmall) return std::nullopt;
    for (int64_t i = 0; i < count; ++i) {
      all.push_back(part->data    ? Dim{static_cast<int64_t>(ElementOf(*part, i))}
                    : part->sizes ? part->sizes->at(i)
                                  : Dim{-1, absl::StrCat("?", part->id, ".", i)});
    }
  }
  return all;
}

bool IsSmallArithmetic(const Node& node) {
  const auto small = [](const Value* it) {
    const std::optional<Ints> shape = FixedShape(*it);
    return shape && Product(*shape) <= kSmall;
  };
  return node.outputs.size() == 1 && small(node.outputs[0]) &&
         std::ranges::all_of(node.inputs, [&](const Value* it) {
           return it == nullptr || (it->data && !it->is_weight && small(it));
         });
}

}  // namespace

Tensor Builder::NewValue(const std::string& name, std::optional<DType> dtype,
                         std::optional<Shape> shape) {
  Value& value = values_.emplace_back(this, values_.size(), UniqueName(name), dtype);
  value.shape = std::move(shape);
  return {&value};
}

Tensor Builder::Constant(DType dtype, const Ints& shape, graph::Bytes data,
                         const std::string& name) {
  Shape dims;
  for (const int64_t size : shape) dims.push_back({size});
  const Tensor constant = NewValue(name, dtype, std::move(dims));
  constant->data = std::move(data);
  Announce(constant->name);
  return constant;
}

Tensor Builder::Numbers(DType dtype, const Ints& shape, const std::vector<Real>& elements) {
  return Constant(dtype, shape,
                  Encode(dtype, std::ssize(elements), [&](int64_t i) { return elements[i]; }));
}

Tensor Builder::Vector(const Ints& elements) {
  return Numbers(DType::kInt64, {std::ssize(elements)}, {elements.begin(), elements.end()});
}

std::vector<Tensor> Builder::Add(Node node, int outputs) {
  // The first input gives the node's type, except for Where, whose first input is the condition.
  if (const Tensor typed = node.in(node.op == "Where"); !node.verbatim && typed && typed->dtype) {
    const DType kernel = KernelType(node.op, typed.dtype());
    if (kernel != typed.dtype()) return AddInType(std::move(node), outputs, typed.dtype(), kernel);
  }
  node.group = group;
  const std::string name = absl::StrCat(stem, "_", absl::AsciiStrToLower(node.op));
  std::vector<Tensor> results;
  for (int i = 0; i < outputs; ++i) {
    results.push_back(NewValue(name, std::nullopt, std::nullopt));
    node.outputs.push_back(results.back().value);
  }
  InferTypes(*this, node);
  if (!node.verbatim && !node.inputs.empty()) {
    if (IsSmallArithmetic(node)) results[0]->data = Evaluate(node);
    if (results[0]->data) return results;
    results[0]->sizes = SizesIn(node);
  }
  current->nodes.push_back(NewNode(std::move(node)));
  for (const Tensor result : results) {
    result->producer = current->nodes.back();
    Announce(result->name);
  }
  return results;
}

Tensor Builder::AddOne(std::string op, std::vector<Value*> inputs) {
  return Add({.op = std::move(op), .inputs = std::move(inputs)}, 1)[0];
}

Tensor Builder::Cast(Tensor x, DType dtype) {
  if (x.dtype() == dtype) return {x.value};
  return Add({.op = "Cast", .inputs = {x.value}, .attributes = {{"to", OnnxType(dtype)}}}, 1)[0];
}

// Casts the operands of the type `from` to `to`, adds the node, and casts its results back. Results
// that are indices, as those of ArgMax and the second of TopK, must stay int64.
std::vector<Tensor> Builder::AddInType(Node node, int outputs, DType from, DType to) {
  const bool gives_indices = node.op.starts_with("Arg");
  for (size_t i = node.op == "Where"; i < TypedInputs(node); ++i) {
    Value*& input = node.inputs[i];
    if (input != nullptr && input->dtype == from) input = Cast({input}, to).value;
  }
  std::vector<Tensor> results = Add(std::move(node), outputs);
  for (size_t i = 0; i < results.size() && !gives_indices; ++i) {
    if (results[i]->dtype == to && (i == 0 || IsFloat(to))) results[i] = Cast(results[i], from);
  }
  return results;
}

Graph* Builder::Subgraph(const std::vector<Tensor>& inputs,
                         const std::function<std::vector<Tensor>()>& body) {
  Graph* const outer = std::exchange(current, NewGraph());
  const absl::Cleanup restore = [&, outer_stem = stem] {
    current = outer;
    stem = outer_stem;
  };
  for (const Tensor input : inputs) current->inputs.push_back(input.value);
  SetOutputs(body());
  return current;
}

// ONNX has no assertion, so this reads beyond the end of a table where the condition is false.
void Builder::Require(Tensor condition, const std::string& message) {
  const bool is_known = condition->data && Product(*FixedShape(*condition.value)) == 1;
  if (is_known && ElementOf(*condition.value, 0) != 0) return;
  if (condition->data && current == &main) Refuse("it never holds that ", message);
  if (condition.rank() > 0) {
    Ints axes(condition.rank());
    std::iota(axes.begin(), axes.end(), 0);
    condition = AddOne("Squeeze", {condition.value, Vector(axes).value});
  }
  const Tensor index = Cast(AddOne("Not", {condition.value}), DType::kInt64);
  const Node check{.op = "Gather",
                   .inputs = {Vector({0}).value, index.value},
                   .label = UniqueName("the model requires " + message),
                   .verbatim = true};
  checks_[current].push_back(Add(check, 1)[0]);
  requirements.push_back(message);
}

// Reshapes `x` to its own sizes plus the checks' results. Those are all zero, so this changes
// nothing but makes the copy depend on them.
Tensor Builder::AfterChecks(Tensor x) {
  const auto found = checks_.find(current);
  if (found == checks_.end()) return x;
  std::vector<Tensor>& zeros = found->second;
  Tensor zero = zeros[0];
  for (size_t i = 1; i < zeros.size(); ++i) zero = AddOne("Add", {zero.value, zeros[i].value});
  zeros = {zero};
  const Tensor sizes = AddOne("Add", {AddOne("Shape", {x.operator->()}).value, zero.value});
  const Tensor checked = Add({.op = "Reshape",
                              .inputs = {x.value, sizes.value},
                              .attributes = {{"allowzero", 1}},
                              .verbatim = true},
                             1)[0];
  checked->shape = x->shape;
  return checked;
}

void Builder::SetOutputs(std::vector<Tensor> outputs) {
  // One output is made to depend on the checks, so that no optimiser drops them. That copies it, so
  // the one with the fewest axes is taken.
  if (!outputs.empty()) {
    const auto rank = [](Tensor it) { return it->shape ? it.rank() : kSmall; };
    Tensor& least = *std::ranges::min_element(outputs, {}, rank);
    least = AfterChecks(least);
  }
  checks_.erase(current);
  for (const Tensor output : outputs) current->outputs.push_back(output.operator->());
}

std::string Builder::UniqueName(const std::string& wanted) {
  std::string name = wanted;
  while (!names_.try_emplace(name, 0).second) name = absl::StrCat(wanted, "_", ++names_[wanted]);
  return name;
}

void Builder::Rename(Tensor tensor, const std::string& wanted) {
  tensor->name = UniqueName(wanted);
  Announce(tensor->name);
}

Tensor Builder::Find(const std::string& name) {
  const auto found = std::ranges::find(values_.rbegin(), values_.rend(), name, &Value::name);
  return {found == values_.rend() ? nullptr : &*found};
}

void Builder::Announce(const std::string& name) const {
  if (!stop_at.contains(name)) return;
  throw Stopped(absl::StrCat("stopped, as asked, at the value '", name, "'. The graph so far:\n",
                             ToText(main), current == &main ? "" : ToText(*current, 2)));
}

}  // namespace cairn::exporter
