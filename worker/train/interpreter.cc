#include "worker/train/interpreter.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>

#include <array>
#include <optional>
#include <stdexcept>

#include "worker/train/dropout_mask.h"

namespace cairn::train {
namespace {

using c10::IValue;
using graph::Argument;
using Values = std::vector<IValue>;

template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

// `type` is the schema's, since an operator takes only lists of exactly its element type.
IValue Evaluate(const Argument& argument, const c10::TypePtr& type, const Values& values,
                at::Device device) {
  return std::visit(Overloaded{
                        [](graph::None) { return IValue(); },
                        [&](graph::RunDevice) { return IValue(device); },
                        [&](graph::Value value) { return values[value.id]; },
                        [](formats::DType dtype) { return IValue(ToScalarType(dtype)); },
                        [&](const Argument::List& items) {
                          const auto optional = type->cast<c10::OptionalType>();
                          const c10::TypePtr element =
                              (optional ? optional->getElementType() : type)
                                  ->expectRef<c10::ListType>()
                                  .getElementType();
                          c10::impl::GenericList list(element);
                          for (const Argument& item : items)
                            list.push_back(Evaluate(item, element, values, device));
                          return IValue(list);
                        },
                        [](const auto& scalar) { return IValue(scalar); },
                    },
                    argument.content);
}

void CollectValues(const Argument& argument, std::vector<int>& ids) {
  if (const auto* value = std::get_if<graph::Value>(&argument.content)) ids.push_back(value->id);
  if (const auto* items = std::get_if<Argument::List>(&argument.content)) {
    for (const Argument& item : *items) CollectValues(item, ids);
  }
}

using SizeOperator = int64_t (*)(int64_t, int64_t);

SizeOperator FindSizeOperator(std::string_view op) {
  if (op == "size::add") return [](int64_t a, int64_t b) { return a + b; };
  if (op == "size::sub") return [](int64_t a, int64_t b) { return a - b; };
  if (op == "size::mul") return [](int64_t a, int64_t b) { return a * b; };
  return nullptr;
}

at::Tensor CpuDropout(const at::Tensor& x, double rate) {
  const at::Tensor mask = at::empty_like(x, at::kFloat);
  FillDropoutMask(std::span(mask.mutable_data_ptr<float>(), mask.numel()), rate,
                  at::empty({}, at::kLong).random_().item<int64_t>());
  return x.mul(mask.to(x.scalar_type()));
}

}  // namespace

at::ScalarType ToScalarType(formats::DType dtype) {
  constexpr std::array kInOrderOfDType = {
      at::kFloat, at::kDouble, at::kHalf, at::kBFloat16, at::kLong,         at::kInt,
      at::kShort, at::kChar,   at::kByte, at::kBool,     at::kComplexFloat, at::kComplexDouble};
  return kInOrderOfDType.at(static_cast<size_t>(dtype));
}

struct Interpreter::Step {
  const graph::Node* node = nullptr;
  SizeOperator size_operator = nullptr;
  std::optional<c10::OperatorHandle> op;
  Values constants;  // The whole stack, with gaps at `variable_places`.
  std::vector<size_t> variable_places;
  std::vector<int> last_uses;  // Values to release afterwards.

  c10::TypePtr TypeAt(size_t place) const {
    return op ? op->schema().arguments().at(place).type() : c10::IntType::get();
  }
};

Interpreter::Interpreter(const graph::Graph& graph, at::Device device)
    : graph_(graph), device_(device) {
  std::vector<int> last_user(graph.value_count, -1);
  for (const graph::Node& node : graph.nodes) {
    Step& step = steps_.emplace_back(Step{&node, FindSizeOperator(node.op)});
    if (step.size_operator == nullptr) {
      const size_t dot = node.op.find('.');
      step.op = c10::Dispatcher::singleton().findSchemaOrThrow(
          node.op.substr(0, dot).c_str(), dot == std::string::npos ? "" : &node.op[dot + 1]);
    }
    for (size_t place = 0; place < node.arguments.size(); ++place) {
      std::vector<int> used;
      CollectValues(node.arguments[place], used);
      for (const int id : used) last_user[id] = steps_.size() - 1;
      if (!used.empty()) step.variable_places.push_back(place);
      step.constants.push_back(used.empty()
                                   ? Evaluate(node.arguments[place], step.TypeAt(place), {}, device)
                                   : IValue());
    }
    while (step.op && step.constants.size() < step.op->schema().arguments().size()) {
      step.constants.push_back(
          step.op->schema().arguments()[step.constants.size()].default_value().value());
    }
  }
  for (const graph::Value output : graph.outputs) last_user[output.id] = -1;
  for (int id = 0; id < graph.value_count; ++id) {
    if (last_user[id] >= 0) steps_[last_user[id]].last_uses.push_back(id);
  }
}

Interpreter::~Interpreter() = default;

std::vector<at::Tensor> Interpreter::Run(const std::vector<at::Tensor>& weights,
                                         const std::vector<at::Tensor>& inputs) const {
  Values values(graph_.value_count);
  for (size_t i = 0; i < weights.size(); ++i) values[graph_.weights[i].value.id] = weights[i];
  for (size_t i = 0; i < inputs.size(); ++i) values[graph_.inputs[i].id] = inputs[i];
  Values stack;
  for (const Step& step : steps_) {
    const graph::Node& node = *step.node;
    stack = step.constants;
    for (const size_t place : step.variable_places) {
      stack[place] = Evaluate(node.arguments[place], step.TypeAt(place), values, device_);
    }
    for (const int id : step.last_uses) values[id] = IValue();
    try {
      if (node.op == "aten::dropout" && device_.is_cpu() && stack[2].toBool()) {
        stack = {CpuDropout(stack[0].toTensor(), stack[1].toDouble())};
      } else if (step.op) {
        step.op->callBoxed(stack);
      } else {
        stack = {step.size_operator(stack[0].toInt(), stack[1].toInt())};
      }
    } catch (const c10::Error& error) {
      throw std::runtime_error(node.scope + ": " + node.op + ": " + error.what_without_backtrace());
    }
    for (size_t i = 0; i < node.results.size(); ++i)
      values[node.results[i].id] = std::move(stack[i]);
  }
  std::vector<at::Tensor> outputs;
  outputs.reserve(graph_.outputs.size());
  for (const graph::Value output : graph_.outputs) outputs.push_back(values[output.id].toTensor());
  return outputs;
}

}  // namespace cairn::train
