#include "worker/export/conversion/walk.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "worker/export/call.h"
#include "worker/export/constants.h"
#include "worker/export/converters/converters.h"
#include "worker/graph/size_expression.h"

namespace cairn::exporter {
namespace {

using graph::SizeExpression;
using graph::ValueInfo;
using Kind = ValueInfo::Kind;

constexpr char kModuleDomain[] = "modules";

const ValueInfo& InfoOf(const graph::Graph& graph, graph::Value value) {
  static const ValueInfo unknown;
  return value.id < std::ssize(graph.infos) ? graph.infos[value.id] : unknown;
}

std::vector<bool> UsedValues(const graph::Graph& graph) {
  std::vector<bool> used(graph.value_count);
  for (const graph::Node& node : graph.nodes) {
    for (const graph::Value input : node.Inputs()) used[input.id] = true;
  }
  for (const graph::Value output : graph.outputs) {
    if (output.id >= 0) used[output.id] = true;
  }
  return used;
}

Argument Resolve(const graph::Argument& argument, const Tensors& values) {
  const auto resolve = [&]<typename T>(const T& content) -> Argument {
    if constexpr (std::is_same_v<T, graph::Value>) {
      return values[content.id] ? Argument{values[content.id]} : Argument();
    } else if constexpr (std::is_same_v<T, graph::Argument::List>) {
      Argument::List items;
      for (const graph::Argument& item : content) items.push_back(Resolve(item, values));
      return {std::move(items)};
    } else if constexpr (std::is_empty_v<T>) {
      return {};
    } else {
      return {content};
    }
  };
  return std::visit(resolve, argument.content);
}

std::string PlaceOf(const graph::Node& node) {
  std::string place = node.scope.empty() ? "the model itself" : node.scope;
  if (!node.origin.modules.empty())
    absl::StrAppend(&place, " (", node.origin.modules.back().type, ")");
  return absl::StrCat("in ", place, node.origin.line.empty() ? "" : " at ", node.origin.line);
}

bool IsAboutSizes(const graph::Node& node) {
  return node.op.starts_with("size::") || node.op == "aten::sym_size.int" ||
         node.op == "aten::_assert_scalar";
}

class Conversion : public Context {
 public:
  Conversion(const graph::Program& program, const Options& options, Builder& builder,
             Report& report)
      : program_(program), options_(options), builder_(builder), report_(report) {}

  absl::Status Run() {
    const graph::Graph& graph = program_.graph;
    Tensors values(graph.value_count);
    AddInputs(values);
    AddWeights(values);
    for (const std::string& guard : options_.guards.value_or(program_.guards)) AddGuard(guard);
    Tensors outputs = Walk(graph, std::move(values));
    if (!problems_.empty()) return Problems();
    builder_.group = nullptr;
    builder_.stem = "output";
    // NumPy has no bfloat16, so ONNX Runtime's usual call could not return it. Whoever feeds that
    // type has other means.
    const bool takes_bfloat16 = std::ranges::any_of(
        builder_.main.inputs, [](const Value* it) { return it->dtype == DType::kBFloat16; });
    for (Tensor& output : outputs) {
      if (output.imaginary) output = ToPairs(output);
      if (output->dtype == DType::kBFloat16 && !takes_bfloat16) {
        output = Cast(output, DType::kFloat32);
      }
      if ((!output->dtype || !output->shape) && !options_.allow_untyped_output) {
        return Invalid("the type or rank of the output '", output->name,
                       "' is not known; have its converter set them, or set allow_untyped_output");
      }
    }
    builder_.SetOutputs(outputs);
    for (const graph::Update& update : graph.updates) {
      report_.dropped_updates.push_back(InfoOf(graph, update.target).name);
    }
    return absl::OkStatus();
  }

  Tensors Inline(const graph::Graph& function, const Tensors& inputs) override {
    if (inputs.size() != function.inputs.size()) Refuse("its function takes other arguments");
    const absl::Cleanup restore = [this, outer = symbols_] {
      symbols_ = outer;
      --depth_;
    };
    ++depth_;
    Tensors values(function.value_count);
    for (size_t i = 0; i < inputs.size(); ++i) {
      Tensor& value = values[function.inputs[i].id] = inputs[i];
      const ValueInfo& info = InfoOf(function, function.inputs[i]);
      if (info.kind != Kind::kUnknown) value.is_number = info.kind == Kind::kNumber;
    }
    return Walk(function, std::move(values));
  }

  Tensor Compute(const graph::Size& size) override {
    if (size.expression.empty()) return builder_.Scalar(DType::kInt64, size.fixed);
    return Compute(size.expression);
  }

 private:
  void AddInputs(Tensors& values) {
    const graph::Graph& graph = program_.graph;
    const std::vector<std::string>& input_names = options_.input_names;
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      const ValueInfo& info = InfoOf(graph, graph.inputs[i]);
      values[graph.inputs[i].id] = inputs_[info.name] = AddInput(info);
      if (i < input_names.size()) builder_.main.inputs.back()->name = input_names[i];
      builder_.Announce(builder_.main.inputs.back()->name);
      if (i >= options_.input_axes.size()) continue;
      for (const auto& [axis, name] : options_.input_axes[i]) {
        if (axis >= std::ssize(info.shape) || info.shape[axis].fixed >= 0) continue;
        builder_.axis_names.try_emplace(info.shape[axis].expression, name);
        declared_[absl::StrCat(info.name, ".shape[", axis, "]")] = name;
      }
    }
  }

  Tensor AddInput(const ValueInfo& info) {
    Shape shape = info.shape;
    if (IsComplex(info.dtype)) shape.push_back({2});
    Tensor input = builder_.NewValue(info.name, RealType(info.dtype), shape);
    builder_.main.inputs.push_back(input.value);
    if (IsComplex(info.dtype)) input = FromPairs(input);
    input.is_number = info.kind == Kind::kNumber;
    NoteSymbols(input, info);
    return input;
  }

  void AddWeights(Tensors& values) {
    for (size_t i = 0; i < program_.graph.weights.size(); ++i) {
      const graph::Weight& weight = program_.graph.weights[i];
      Tensor& value = values[weight.value.id];
      builder_.Announce(InfoOf(program_.graph, weight.value).name);
      if (!program_.weights.at(i)) {
        value = AddInput(InfoOf(program_.graph, weight.value));
        continue;
      }
      Ints shape = weight.shape;
      if (IsComplex(weight.dtype)) shape.push_back(2);
      value = builder_.Constant(RealType(weight.dtype), shape, program_.weights[i], weight.name);
      value->is_weight = true;
      if (IsComplex(weight.dtype)) value = FromPairs(value);
    }
  }

  void AddGuard(const std::string& guard) {
    // Two axes of one name are equal by the model's signature.
    if (const size_t place = guard.find(" == "); place != std::string::npos) {
      const auto a = declared_.find(guard.substr(0, place));
      const auto b = declared_.find(guard.substr(place + 4));
      if (a != declared_.end() && b != declared_.end() && a->second == b->second) return;
    }
    builder_.stem = "guard";
    try {
      builder_.Require(Compute(guard), guard);
    } catch (const ConversionError& error) {
      Refuse("the model holds only if ", guard, ", which cannot be enforced: ", error.what());
    }
  }

  Tensor Compute(const std::string& text) {
    return ComputeSize(builder_, text, [&](const std::string& name) -> SizeSource {
      if (inputs_.contains(name)) return {inputs_[name]};
      return symbols_.contains(name) ? symbols_[name] : SizeSource();
    });
  }

  // A runtime chooses the order of the nodes. Unless the inputs wait for the checks of their
  // sizes, another node may fail first, with an error that says nothing of the cause.
  void HoldInputsUntilChecked(Tensors& values) {
    builder_.group = nullptr;
    builder_.stem = "checked";
    for (const graph::Value input : program_.graph.inputs) {
      Tensor& value = values[input.id];
      if (!value.imaginary && !FixedShape(*value.value)) value = builder_.AfterChecks(value);
    }
  }

  // Remembers the first tensor from which each symbolic size can be read when the model runs.
  void NoteSymbols(Tensor tensor, const ValueInfo& info) {
    if (!info.expression.empty()) symbols_.try_emplace(info.expression, tensor, -1);
    for (int axis = 0; axis < std::ssize(info.shape); ++axis) {
      if (info.shape[axis].fixed < 0)
        symbols_.try_emplace(info.shape[axis].expression, tensor, axis);
    }
  }

  Tensors Walk(const graph::Graph& graph, Tensors values) {
    const std::vector<bool> used = UsedValues(graph);
    // Capture's assertions on the inputs' sizes are among the first nodes, so the inputs are held
    // back only after those nodes have added their checks.
    const auto after_checks = std::ranges::find_if_not(graph.nodes, IsAboutSizes);
    for (size_t i = 0; i < graph.nodes.size(); ++i) {
      const graph::Node& node = graph.nodes[i];
      if (depth_ == 0 && graph.nodes.begin() + i == after_checks) HoldInputsUntilChecked(values);
      if (depth_ == 0 && options_.on_node) options_.on_node(i, graph.nodes.size(), node);
      Call call{builder_, *this, graph, node};
      for (const graph::Argument& it : node.arguments)
        call.arguments.push_back(Resolve(it, values));
      for (const auto& [name, it] : node.keywords) call.keywords[name] = Resolve(it, values);
      for (const graph::Value result : node.results) call.wanted.push_back(used[result.id]);
      const Tensors results = ConvertOrNote(call);
      for (size_t j = 0; j < results.size(); ++j) values[node.results[j].id] = results[j];
    }
    Tensors outputs;
    for (const graph::Value output : graph.outputs) {
      if (output.id >= 0 && values[output.id]) outputs.push_back(values[output.id]);
    }
    return outputs;
  }

  // Converts a call. If that fails, it notes the reason and returns placeholders for the results,
  // so that the walk goes on and one error can list every operator that cannot be converted.
  Tensors ConvertOrNote(Call& call) {
    std::string reason;
    try {
      return ConvertCall(call);
    } catch (const ConversionError& error) {
      reason = error.what();
    } catch (const std::logic_error& error) {
      reason = absl::StrCat("its arguments are not as expected (", error.what(), ")");
    }
    problems_[{call.node.op, reason}].push_back(PlaceOf(call.node));
    Tensors results;
    for (const graph::Value result : call.node.results) {
      const ValueInfo& info = InfoOf(call.graph, result);
      Tensor& it =
          results.emplace_back(builder_.NewValue(info.name, RealType(info.dtype), info.shape));
      if (IsComplex(info.dtype)) it.imaginary = it.value;
    }
    return results;
  }

  Tensors ConvertCall(Call& call) {
    const graph::Node& node = call.node;
    const ValueInfo* first = call.ResultInfo(0);
    builder_.stem = first ? first->name : node.scope.empty() ? "value" : node.scope;
    if (depth_ == 0) builder_.group = GroupOf(node);
    Converter converter = options_.dispatcher ? options_.dispatcher->Find(node.op) : Converter();
    if (!converter) converter = BuiltInConverters().Find(node.op);
    if (options_.dispatcher) converter = options_.dispatcher->Fallback(call, converter);
    if (!converter) Refuse("it has no converter");
    const size_t first_new = builder_.value_count();
    Tensors results = converter(call).tensors;
    results.resize(node.results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      const ValueInfo* info = call.ResultInfo(i);
      if (!results[i] && info && call.Wants(i)) Refuse("its result ", i, " is not supported");
      if (results[i] && info) results[i] = Conform(results[i], *info, first_new);
    }
    ++report_.operators[node.op];
    return results;
  }

  // Gives a result the type, sizes and name that capture recorded. A value with an id below
  // `first_new` is older than this call, as when a converter returns its input, and keeps its name
  // and sizes.
  Tensor Conform(Tensor result, const ValueInfo& info, size_t first_new) {
    if (!result->dtype) result->dtype = RealType(info.dtype);
    if (!result->shape) result->shape = info.shape;
    result = Cast(IsComplex(info.dtype) ? result : RealPart(result), RealType(info.dtype));
    if (IsComplex(info.dtype)) result.imaginary = ImaginaryPart(result).value;
    for (Value* part : {result.value, result.imaginary}) {
      if (part == nullptr) continue;
      if (part->shape->size() != info.shape.size()) {
        Refuse("its converter gave ", part->shape->size(), " axes instead of ", info.shape.size());
      }
      if (part->id < first_new) continue;
      for (size_t axis = 0; axis < info.shape.size(); ++axis) {
        if ((*part->shape)[axis].fixed < 0) (*part->shape)[axis] = info.shape[axis];
      }
    }
    if (result->id >= first_new) {
      const bool is_size = info.dtype == DType::kInt64 && !info.expression.empty();
      if (is_size && !result->sizes) result->sizes = Shape{{-1, info.expression}};
      if (result->name != info.name) builder_.Rename(result, info.name);
    }
    builder_.Announce(info.name);
    result.is_number = info.kind == Kind::kNumber;
    NoteSymbols(result, info);
    return result;
  }

  // The innermost local function that the node's ONNX nodes are to be part of, or null for none.
  const Group* GroupOf(const graph::Node& node) {
    const auto chosen = [](const std::set<std::string>& names, const std::string& name) {
      return names.contains("*") || names.contains(name);
    };
    const Group* group = nullptr;
    for (const graph::ModuleCall& module : node.origin.modules) {
      if (!chosen(options_.module_functions, module.type)) continue;
      const Group*& known = groups_[{group, module.id}];
      const std::string name = module.type.substr(module.type.rfind('.') + 1);
      if (known == nullptr) known = builder_.NewGroup({group, kModuleDomain, name});
      group = known;
    }
    const size_t colons = node.op.find("::");
    const std::string space = node.op.substr(0, colons);
    if (space != "size" && space != "higher_order" &&
        chosen(options_.operator_functions, node.op)) {
      std::string name = space + "_" + node.op.substr(colons + 2);
      std::ranges::replace(name, '.', '_');
      group = builder_.NewGroup({group, "aten", name});
    }
    return group;
  }

  absl::Status Problems() const {
    constexpr size_t kPlacesShown = 5;
    std::string text = "these operators cannot be converted to ONNX:\n";
    std::set<std::string> names;
    for (const auto& [problem, places] : problems_) {
      names.insert(problem.first);
      absl::StrAppend(&text, "  ", problem.first, ": ", problem.second, "\n");
      for (size_t i = 0; i < std::min(places.size(), kPlacesShown); ++i) {
        absl::StrAppend(&text, "    ", places[i], "\n");
      }
      if (places.size() > kPlacesShown) {
        absl::StrAppend(&text, "    and in ", places.size() - kPlacesShown, " more places\n");
      }
    }
    absl::Status status = absl::UnimplementedError(
        text + "Write them with other operators, or give converters for them in a Dispatcher.");
    status.SetPayload(kUnsupportedPayload, absl::Cord(absl::StrJoin(names, "\n")));
    return status;
  }

  const graph::Program& program_;
  const Options& options_;
  Builder& builder_;
  Report& report_;
  std::map<std::string, Tensor> inputs_;         // By the graph's names.
  std::map<std::string, std::string> declared_;  // The names of axes, by "x.shape[0]".
  std::map<std::string, SizeSource> symbols_;
  std::map<std::pair<const Group*, std::string>, const Group*> groups_;
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> problems_;
  int depth_ = 0;
};

Tensor Compute(Builder& builder, const SizeExpression& e, const SizeLookup& lookup) {
  if (e.op == "number") {
    constexpr DType kTypes[] = {DType::kBool, DType::kInt64, DType::kFloat64};
    return builder.Scalar(kTypes[e.number.index()],
                          std::visit([](auto it) { return static_cast<Real>(it); }, e.number));
  }
  if (e.op == "axis" || e.op == "symbol") {
    auto [tensor, axis] = lookup(e.name);
    if (!tensor) Refuse("the size ", e.ToText(), " is not known");
    if (e.op == "axis") axis = static_cast<int>(std::get<int64_t>(e.number));
    return Item(axis < 0 ? tensor : Size(tensor, axis));
  }
  Tensors operands;
  for (const SizeExpression& operand : e.operands) {
    operands.push_back(Compute(builder, operand, lookup));
  }
  // The conditions of all branches are computed in every run. One may divide by a size that is 0 in
  // a run that takes another branch, and that must not fail.
  if ((e.op == "floordiv" || e.op == "mod") && operands.size() == 2 && !operands[1]->data) {
    operands[1] = Where(Equal(operands[1], 0), 1, operands[1]);
  }
  return SizeOperator(e.op, operands);
}

}  // namespace

Tensor ComputeSize(Builder& builder, const std::string& expression, const SizeLookup& lookup) {
  const absl::StatusOr<SizeExpression> parsed = SizeExpression::Parse(expression);
  if (!parsed.ok()) Refuse(parsed.status().message());
  return Compute(builder, *parsed, lookup);
}

absl::Status ConvertGraph(const graph::Program& program, const Options& options, Builder& builder,
                          Report& report) {
  return Conversion(program, options, builder, report).Run();
}

}  // namespace cairn::exporter
