#include "worker/toolkit/train/interpreter/interpreter.h"

#include <ATen/ScalarOps.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <array>
#include <optional>
#include <stdexcept>

#include "worker/toolkit/train/interpreter/host_twins.h"
#include "worker/toolkit/train/interpreter/own_operators.h"

namespace cairn::train {
namespace {

using c10::IValue;
using graph::Argument;

constexpr std::array kInOrderOfDType = {
    at::kFloat, at::kDouble, at::kHalf, at::kBFloat16, at::kLong,         at::kInt,
    at::kShort, at::kChar,   at::kByte, at::kBool,     at::kComplexFloat, at::kComplexDouble};

template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

c10::TypePtr WithoutOptional(const c10::TypePtr& type) {
  const auto optional = type->cast<c10::OptionalType>();
  return optional ? optional->getElementType() : type;
}

// Python lets a number stand for a tensor, a float or a list.
IValue Fit(IValue value, const c10::TypePtr& type) {
  if (!value.isScalar()) return value;
  switch (WithoutOptional(type)->kind()) {
    case c10::TypeKind::TensorType:
      return at::native::wrapped_scalar_tensor(value.toScalar());
    case c10::TypeKind::FloatType:
      return value.toScalar().toDouble();
    case c10::TypeKind::ListType:
      return std::vector{value.toInt()};
    default:
      return value;
  }
}

// `type` is the schema's, since an operator takes only lists of exactly its element type.
IValue Evaluate(const Argument& argument, const c10::TypePtr& type, const Values& values,
                at::Device device) {
  const Overloaded cases{
      [](graph::None) { return IValue(); },
      [&](graph::RunDevice) { return IValue(device); },
      [&](graph::Value value) { return values[value.id]; },
      [](formats::DType dtype) { return IValue(ToScalarType(dtype)); },
      [&](const Argument::List& items) {
        const auto list_type = WithoutOptional(type)->cast<c10::ListType>();
        const c10::TypePtr element = list_type ? list_type->getElementType() : type;
        c10::impl::GenericList list(element);
        for (const Argument& item : items) list.push_back(Evaluate(item, element, values, device));
        return IValue(list);
      },
      [](const auto& scalar) { return IValue(scalar); },
  };
  return Fit(std::visit(cases, argument.content), type);
}

void CollectValues(const Argument& argument, std::vector<int>& ids) {
  if (const auto* value = std::get_if<graph::Value>(&argument.content)) ids.push_back(value->id);
  if (const auto* items = std::get_if<Argument::List>(&argument.content)) {
    for (const Argument& item : *items) CollectValues(item, ids);
  }
}

std::optional<c10::OperatorHandle> FindOperator(const std::string& op) {
  const size_t dot = op.find('.');
  return c10::Dispatcher::singleton().findSchema(
      {op.substr(0, dot), dot == std::string::npos ? "" : op.substr(dot + 1)});
}

// Null where the default holds.
const Argument* ArgumentAt(const graph::Node& node, size_t place, const c10::Argument* declared) {
  if (place < node.arguments.size()) return &node.arguments[place];
  const auto named = std::ranges::find(node.keywords, declared->name(), &graph::Keyword::name);
  return named == node.keywords.end() ? nullptr : &named->argument;
}

std::runtime_error ErrorAt(const graph::Node& node, const std::string& message) {
  return std::runtime_error((node.scope.empty() ? "" : node.scope + ": ") + node.op + ": " +
                            message + (node.origin.line.empty() ? "" : "\nat " + node.origin.line));
}

}  // namespace

at::ScalarType ToScalarType(formats::DType dtype) {
  return kInOrderOfDType.at(static_cast<size_t>(dtype));
}

formats::DType ToDType(at::ScalarType type) {
  const auto* found = std::ranges::find(kInOrderOfDType, type);
  TORCH_CHECK(found != kInOrderOfDType.end(), "cairn has no type ", type);
  return static_cast<formats::DType>(found - kInOrderOfDType.begin());
}

struct Interpreter::Step {
  struct Variable {
    size_t place;
    const Argument* argument;
    c10::TypePtr type;
  };

  const graph::Node* node = nullptr;
  Kernel kernel;
  Values constants;  // The whole stack, with gaps for `variables`.
  std::vector<Variable> variables;
  std::vector<int> last_uses;  // Values to release afterwards.
};

Interpreter::Interpreter(const graph::Graph& graph, at::Device device)
    : graph_(graph), device_(device) {
  std::vector<int> last_user(graph.value_count, -1);
  for (const graph::Node& node : graph.nodes) {
    std::vector<Function> functions;
    functions.reserve(node.subgraphs.size());
    for (const graph::Graph& subgraph : node.subgraphs) {
      functions.emplace_back([inner = std::make_shared<Interpreter>(subgraph, device)](
                                 const Values& inputs) { return inner->Call({}, inputs); });
    }
    Step& step =
        steps_.emplace_back(Step{&node, FindOwnOperator(node.op, std::move(functions), device)});
    const std::optional<c10::OperatorHandle> op = FindOperator(node.op);
    if (!op && !step.kernel) throw ErrorAt(node, "this LibTorch has no such operator");
    if (!step.kernel) step.kernel = [op = *op](Values& stack) { HostTwins::Call(op, stack); };
    step.constants.resize(op ? op->schema().arguments().size() : node.arguments.size());
    for (size_t place = 0; place < step.constants.size(); ++place) {
      const c10::Argument* declared = op ? &op->schema().arguments()[place] : nullptr;
      const Argument* argument = ArgumentAt(node, place, declared);
      if (argument == nullptr) {
        step.constants[place] = declared->default_value().value();
        continue;
      }
      const c10::TypePtr type = op ? declared->type() : c10::AnyType::get();
      std::vector<int> used;
      CollectValues(*argument, used);
      for (const int id : used) last_user[id] = steps_.size() - 1;
      if (used.empty()) {
        step.constants[place] = Evaluate(*argument, type, {}, device);
      } else {
        step.variables.push_back({place, argument, type});
      }
    }
  }
  for (const graph::Value output : graph.outputs) {
    if (output.id >= 0) last_user[output.id] = -1;
  }
  for (const graph::Update& update : graph.updates) {
    last_user[update.target.id] = last_user[update.value.id] = -1;
  }
  for (int id = 0; id < graph.value_count; ++id) {
    if (last_user[id] >= 0) steps_[last_user[id]].last_uses.push_back(id);
  }
}

Interpreter::~Interpreter() = default;

Values Interpreter::Call(const std::vector<at::Tensor>& weights, const Values& inputs) const {
  Values values(graph_.value_count);
  // Those of a model's other functions may follow the graph's own.
  for (size_t i = 0; i < std::min(weights.size(), graph_.weights.size()); ++i)
    values[graph_.weights[i].value.id] = weights[i];
  for (size_t i = 0; i < inputs.size(); ++i) values[graph_.inputs.at(i).id] = inputs[i];
  Values stack;
  for (const Step& step : steps_) {
    const graph::Node& node = *step.node;
    try {
      stack = step.constants;
      for (const auto& [place, argument, type] : step.variables) {
        stack[place] = Evaluate(*argument, type, values, device_);
      }
      for (const int id : step.last_uses) values[id] = IValue();
      step.kernel(stack);
    } catch (const c10::OutOfMemoryError&) {
      throw;  // It is the batch's fault and not the layer's.
    } catch (const c10::Error& error) {
      throw ErrorAt(node, error.what_without_backtrace());
    }
    auto result = node.results.begin();
    const auto set = [&](IValue value) {
      if (result != node.results.end()) values[result++->id] = std::move(value);
    };
    for (IValue& value : stack) {
      if (value.isList()) {
        std::ranges::for_each(value.toListRef(), set);
      } else {
        set(std::move(value));
      }
    }
  }
  Values outputs;
  for (const graph::Value output : graph_.outputs) {
    outputs.push_back(output.id < 0 ? IValue() : values[output.id]);
  }
  for (const graph::Update& update : graph_.updates) {
    values[update.target.id].toTensor().detach().copy_(values[update.value.id].toTensor().detach());
  }
  return outputs;
}

std::vector<at::Tensor> Interpreter::Run(const std::vector<at::Tensor>& weights,
                                         const std::vector<at::Tensor>& inputs) const {
  std::vector<at::Tensor> outputs;
  for (const IValue& output : Call(weights, {inputs.begin(), inputs.end()})) {
    outputs.push_back(Fit(output, c10::TensorType::get()).toTensor());
  }
  return outputs;
}

}  // namespace cairn::train
