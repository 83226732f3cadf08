#include "worker/export/call.h"

#include <algorithm>

#include "absl/strings/str_split.h"

namespace cairn::exporter {
namespace {

std::optional<Real> NumberIn(const Argument& argument) {
  if (const auto* it = std::get_if<bool>(&argument.content)) return *it;
  if (const auto* it = std::get_if<int64_t>(&argument.content)) return *it;
  if (const auto* it = std::get_if<double>(&argument.content)) return *it;
  const auto* tensor = std::get_if<Tensor>(&argument.content);
  return tensor ? Known(*tensor) : std::nullopt;
}

Real FixedNumber(const Argument& argument, std::string_view name) {
  const std::optional<Real> number = NumberIn(argument);
  if (!number) Refuse("its argument '", name, "' must be a number that does not vary");
  return *number;
}

Tensor TensorIn(Builder& builder, const Argument& argument, std::string_view name) {
  if (std::holds_alternative<std::monostate>(argument.content)) return {};
  if (const auto* tensor = std::get_if<Tensor>(&argument.content)) return *tensor;
  const DType dtype = std::holds_alternative<bool>(argument.content)     ? DType::kBool
                      : std::holds_alternative<double>(argument.content) ? DType::kFloat64
                                                                         : DType::kInt64;
  return {builder.Scalar(dtype, FixedNumber(argument, name)).value, nullptr, true};
}

Argument::List ItemsOf(const Argument& argument) {
  if (std::holds_alternative<std::monostate>(argument.content)) return {};
  const auto* items = std::get_if<Argument::List>(&argument.content);
  return items ? *items : Argument::List{argument};
}

bool HoldsComplex(const Argument& argument) {
  if (const auto* tensor = std::get_if<Tensor>(&argument.content)) return tensor->imaginary;
  const auto* items = std::get_if<Argument::List>(&argument.content);
  return items && std::ranges::any_of(*items, HoldsComplex);
}

// PyTorch ranks booleans below integers, and integers below floats.
int Category(DType type) { return IsFloat(type) ? 2 : type != DType::kBool; }

DType Wider(DType a, DType b) {
  if (a == b || Category(a) != Category(b)) return Category(a) > Category(b) ? a : b;
  const int a_size = formats::InfoOf(a).size, b_size = formats::InfoOf(b).size;
  // Neither of float16 and bfloat16 holds the other, nor does either of int8 and uint8.
  if (a_size == b_size) return IsFloat(a) ? DType::kFloat32 : DType::kInt16;
  return a_size > b_size ? a : b;
}

const graph::ValueInfo* Recorded(const graph::Graph& graph, graph::Value value) {
  if (value.id < 0 || value.id >= std::ssize(graph.infos)) return nullptr;
  const graph::ValueInfo& info = graph.infos[value.id];
  return info.kind == graph::ValueInfo::Kind::kUnknown ? nullptr : &info;
}

}  // namespace

const Argument& Call::operator[](std::string_view name) const {
  static const Argument none;
  size_t index = 0;
  for (const std::string_view parameter : absl::StrSplit(signature, ' ')) {
    if (parameter == name && index < arguments.size()) return arguments[index];
    ++index;
  }
  const auto found = keywords.find(name);
  return found == keywords.end() ? none : found->second;
}

bool Call::Has(std::string_view name) const {
  return !std::holds_alternative<std::monostate>((*this)[name].content);
}

Tensor Call::Get(std::string_view name) const { return TensorIn(builder, (*this)[name], name); }

Tensors Call::List(std::string_view name) const {
  Tensors tensors;
  for (const Argument& item : ItemsOf((*this)[name])) {
    tensors.push_back(TensorIn(builder, item, name));
  }
  return tensors;
}

Tensors Call::ListFrom(size_t first) const {
  Tensors tensors;
  for (size_t i = first; i < arguments.size(); ++i)
    tensors.push_back(TensorIn(builder, arguments[i], "inputs"));
  return tensors;
}

Operands Call::Sizes(std::string_view name) const {
  Operands sizes;
  for (const Argument& item : ItemsOf((*this)[name])) {
    const std::optional<Real> number = NumberIn(item);
    sizes.push_back(number ? Operand(*number) : Operand(TensorIn(builder, item, name)));
  }
  return sizes;
}

int64_t Call::Int(std::string_view name, std::optional<int64_t> fallback) const {
  return fallback && !Has(name) ? *fallback
                                : static_cast<int64_t>(FixedNumber((*this)[name], name));
}

double Call::Float(std::string_view name, std::optional<double> fallback) const {
  return fallback && !Has(name) ? *fallback : static_cast<double>(FixedNumber((*this)[name], name));
}

std::string Call::Text(std::string_view name, std::string fallback) const {
  const auto* text = std::get_if<std::string>(&(*this)[name].content);
  if (text != nullptr) return *text;
  return fallback;
}

Ints Call::IntList(std::string_view name) const {
  Ints numbers;
  for (const Argument& item : ItemsOf((*this)[name])) {
    numbers.push_back(static_cast<int64_t>(FixedNumber(item, name)));
  }
  return numbers;
}

Ints Call::PerAxis(std::string_view name, int count, int64_t fallback) const {
  const Ints given = IntList(name);
  return given.size() > 1 ? given : Ints(count, given.empty() ? fallback : given[0]);
}

int Call::Axis(std::string_view name, int64_t fallback) const {
  return std::max(0, Self().Axis(Int(name, fallback)));
}

Ints Call::Axes(std::string_view name) const {
  const Tensor x = Self();
  Ints axes = IntList(name);
  if (axes.empty() || x.rank() == 0) return Iota(0, x.rank());
  for (int64_t& axis : axes) axis = x.Axis(axis);
  return axes;
}

DType Call::ResultType(DType fallback) const {
  if (const graph::ValueInfo* info = ResultInfo(0)) return RealType(info->dtype);
  const auto* given = std::get_if<DType>(&(*this)["dtype"].content);
  return given ? RealType(*given) : fallback;
}

const graph::ValueInfo* Call::ResultInfo(size_t result) const {
  return result < node.results.size() ? Recorded(graph, node.results[result]) : nullptr;
}

const graph::ValueInfo* Call::ArgumentInfo(size_t index) const {
  const auto* value = std::get_if<graph::Value>(&node.arguments.at(index).content);
  return value ? Recorded(graph, *value) : nullptr;
}

bool Call::HasComplexArgument() const {
  return std::ranges::any_of(arguments, HoldsComplex) ||
         std::ranges::any_of(keywords, [](auto& it) { return HoldsComplex(it.second); });
}

DType Promote(const Tensors& tensors) {
  std::optional<DType> tiers[3];  // Tensors with axes, those without, and numbers.
  for (const Tensor x : tensors) {
    if (!x) continue;
    std::optional<DType>& tier = tiers[x.is_number ? 2 : x.rank() == 0];
    const DType own = x.is_number && IsFloat(x.dtype()) ? DType::kFloat32 : x.dtype();
    tier = Wider(tier.value_or(own), own);
  }
  // As in PyTorch, a later tier decides the type only if it is of a higher category. So a float16
  // matrix times a float64 scalar is float16, but an integer matrix times that scalar is float64.
  std::optional<DType> result;
  for (const std::optional<DType>& tier : tiers) {
    if (tier && (!result || Category(*tier) > Category(*result))) result = tier;
  }
  return result.value_or(DType::kFloat32);
}

Tensors Promoted(Tensors tensors) {
  const DType dtype = Promote(tensors);
  for (Tensor& x : tensors) x = Cast(x, dtype);
  return tensors;
}

void Dispatcher::Add(std::string_view operators, std::string signature, Converter converter) {
  const Converter bound = [signature = std::move(signature),
                           converter = std::move(converter)](Call& call) {
    Call named = call;
    named.signature = signature;
    return converter(named);
  };
  for (const std::string_view op : absl::StrSplit(operators, ' ')) {
    converters_[absl::StrCat(op.find("::") == std::string_view::npos ? "aten::" : "", op)] = bound;
  }
}

Converter Dispatcher::Find(std::string_view op) const {
  const auto found = converters_.find(op);
  return found == converters_.end() ? Converter() : found->second;
}

std::vector<std::string> Dispatcher::Operators() const {
  std::vector<std::string> names;
  names.reserve(converters_.size());
  for (const auto& [name, converter] : converters_) names.push_back(name);
  return names;
}

}  // namespace cairn::exporter
