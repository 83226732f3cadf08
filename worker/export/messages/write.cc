// Writes a model as ONNX's messages, and has ONNX check it.
#include <onnx/checker.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/status.h"
#include "storage/files/file.h"
#include "worker/export/conversion/passes.h"
#include "worker/export/messages/onnx_types.h"
#include "worker/graph/size_expression.h"

namespace cairn::exporter {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

constexpr int64_t kLargestMessage = (int64_t{1} << 31) - (64 << 20);  // With room for the graph.
constexpr int64_t kDefaultThreshold = 1024;

// The names of values in the main graph or in one function, and the constants that it uses.
struct Scope {
  bool numbered = false;  // Names values by numbers, so that equal functions are written equally.
  std::unordered_map<const Value*, std::string> names;
  std::vector<const Value*> constants;

  std::string NameOf(const Value* value) {
    if (value == nullptr) return "";
    const auto [entry, is_new] = names.try_emplace(value);
    if (is_new) entry->second = numbered ? absl::StrCat("v", names.size()) : value->name;
    if (is_new && value->data) constants.push_back(value);
    return entry->second;
  }
};

class Writer {
 public:
  explicit Writer(const Exported& model) : builder_(*model.builder), options_(model.functions) {
    const int opset = builder_.opset();
    proto_.set_ir_version(opset >= 23 ? 11 : opset >= 21 ? 10 : opset >= 19 ? 9 : 8);
    proto_.set_producer_name("cairn");
    WriteOpsets(*proto_.mutable_opset_import());
    for (const auto& [key, value] : builder_.metadata) {
      auto& entry = *proto_.add_metadata_props();
      entry.set_key(key);
      entry.set_value(value);
    }
  }

  // The model without its initializers, which are then `constants`.
  onnx::ModelProto Model(std::vector<const Value*>& constants) && {
    Scope scope;
    WriteGraph(builder_.main, "main", scope, *proto_.mutable_graph());
    constants = std::move(scope.constants);
    return std::move(proto_);
  }

  // A model that holds only functions, of which the last is `body`.
  onnx::ModelProto Functions(const Graph& body, const std::string& domain,
                             const std::string& name) && {
    onnx::FunctionProto function = WriteFunction(body, domain, Scope());
    function.set_name(name);
    *proto_.add_functions() = std::move(function);
    return std::move(proto_);
  }

 private:
  void WriteOpsets(google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& opsets) const {
    for (const auto& [domain, version] : builder_.opsets) {
      auto& opset = *opsets.Add();
      opset.set_domain(domain);
      opset.set_version(version);
    }
  }

  void RenameSymbols(graph::SizeExpression& expression) const {
    const auto found = builder_.axis_names.find(expression.name);
    if (found != builder_.axis_names.end()) expression.name = found->second;
    for (graph::SizeExpression& operand : expression.operands) RenameSymbols(operand);
  }

  std::string NameOf(const Dim& dim) {
    const auto [entry, is_new] = dim_names_.try_emplace(dim.expression);
    if (!is_new) return entry->second;
    if (const auto it = builder_.axis_names.find(dim.expression); it != builder_.axis_names.end()) {
      entry->second = it->second;
    } else if (auto parsed = graph::SizeExpression::Parse(dim.expression); parsed.ok()) {
      RenameSymbols(*parsed);
      entry->second = parsed->ToText();
    }
    return entry->second;
  }

  void WriteInfo(const Value& value, Scope& scope, onnx::ValueInfoProto& info) {
    info.set_name(scope.NameOf(&value));
    if (!value.dtype && !value.shape) return;  // Such as a sequence, whose type ONNX infers.
    // Within a function no shape is written, since it may be called with other sizes. Scalars are
    // the exception, because ONNX Runtime must know that a loop's counter is one.
    const bool has_shape = !scope.numbered || value.shape == Shape();
    const Value typed{.dtype = value.dtype, .shape = has_shape ? value.shape : std::nullopt};
    WriteType(typed, [&](const Dim& dim) { return NameOf(dim); }, *info.mutable_type());
  }

  void WriteGraph(const Graph& graph, const std::string& name, Scope& scope,
                  onnx::GraphProto& proto) {
    proto.set_name(name);
    for (const Value* input : graph.inputs) WriteInfo(*input, scope, *proto.add_input());
    WriteNodes(graph, scope, *proto.mutable_node());
    for (const Value* output : graph.outputs) WriteInfo(*output, scope, *proto.add_output());
    for (const Node* node : graph.nodes) {
      for (const Value* value : node->outputs) {
        if (!value->dtype || std::ranges::count(graph.outputs, value) > 0) continue;
        WriteInfo(*value, scope, *proto.add_value_info());
      }
    }
  }

  void WriteNodes(const Graph& graph, Scope& scope, Nodes& nodes) {
    for (const Node* node : graph.nodes) {
      onnx::NodeProto& proto = *nodes.Add();
      proto.set_op_type(node->function ? AddFunction(*node) : node->op);
      if (!node->domain.empty()) proto.set_domain(node->domain);
      for (const Value* input : node->inputs) proto.add_input(scope.NameOf(input));
      for (const Value* output : node->outputs) proto.add_output(scope.NameOf(output));
      proto.set_name(node->label.empty() ? proto.output(0) : node->label);
      for (const Attribute& attribute : node->attributes) {
        onnx::AttributeProto& written = *proto.add_attribute();
        WriteAttribute(attribute, written);
        if (auto* const* inner = std::get_if<Graph*>(&attribute.content)) {
          WriteGraph(**inner, attribute.name, scope, *written.mutable_g());
        }
      }
    }
  }

  onnx::FunctionProto WriteFunction(const Graph& body, const std::string& domain, Scope scope) {
    onnx::FunctionProto function;
    function.set_domain(domain);
    WriteOpsets(*function.mutable_opset_import());
    for (const Value* input : body.inputs) function.add_input(scope.NameOf(input));
    scope.constants.clear();
    Nodes nodes;
    WriteNodes(body, scope, nodes);
    for (const Value* output : body.outputs) function.add_output(scope.NameOf(output));
    for (const Value* constant : scope.constants) {
      onnx::NodeProto& node = *function.add_node();
      node.set_op_type("Constant");
      node.add_output(scope.names[constant]);
      onnx::AttributeProto& value = *node.add_attribute();
      value.set_name("value");
      value.set_type(onnx::AttributeProto::TENSOR);
      WriteTensorHeader(*constant, *value.mutable_t());
      value.mutable_t()->set_raw_data(*constant->data);
    }
    for (onnx::NodeProto& node : nodes) *function.add_node() = std::move(node);
    return function;
  }

  // Returns the name that the function got.
  std::string AddFunction(const Node& call) {
    onnx::FunctionProto function = WriteFunction(*call.function, call.domain, {.numbered = true});
    const std::string bytes = function.SerializeAsString();
    auto& namesakes = functions_[call.op];
    for (const auto& [name, other] : namesakes) {
      if (options_.merge_allowed && other == bytes) return name;
    }
    if (!namesakes.empty() && !options_.rename_allowed) {
      Refuse("two functions are named '", call.op, "'; allow merging or renaming them");
    }
    std::string name = call.op;
    for (int i = 1; !function_names_.insert(name).second; ++i) name = absl::StrCat(call.op, "_", i);
    namesakes.emplace_back(name, bytes);
    function.set_name(name);
    *proto_.add_functions() = std::move(function);
    return name;
  }

  const Builder& builder_;
  const FunctionOptions& options_;
  onnx::ModelProto proto_;
  std::unordered_map<std::string, std::string> dim_names_;
  std::map<std::string, std::vector<std::pair<std::string, std::string>>> functions_;
  std::unordered_set<std::string> function_names_;
};

onnx::TensorProto& AddInitializer(const Value& constant, onnx::ModelProto& proto) {
  onnx::TensorProto& tensor = *proto.mutable_graph()->add_initializer();
  tensor.set_name(constant.name);
  WriteTensorHeader(constant, tensor);
  return tensor;
}

// Large tensors stand in as inputs, since the checker copies the model and stops at 2 GiB.
absl::Status Check(onnx::ModelProto proto, const std::vector<const Value*>& constants) {
  for (const Value* constant : constants) {
    if (std::ssize(*constant->data) < kDefaultThreshold) {
      AddInitializer(*constant, proto).set_raw_data(*constant->data);
      continue;
    }
    onnx::ValueInfoProto& input = *proto.mutable_graph()->add_input();
    input.set_name(constant->name);
    WriteType(*constant, nullptr, *input.mutable_type());
  }
  // The checker wants a rank for each output, which Options::allow_untyped_output waives.
  auto& outputs = *proto.mutable_graph()->mutable_output();
  const auto untyped = [](auto& it) { return !it.type().tensor_type().has_shape(); };
  outputs.erase(std::remove_if(outputs.begin(), outputs.end(), untyped), outputs.end());
  try {
    onnx::checker::check_model(proto, /*full_check=*/true);
  } catch (const std::runtime_error& error) {
    return absl::InternalError(absl::StrCat("ONNX's checker refuses the model: ", error.what()));
  }
  return absl::OkStatus();
}

Initializer Describe(const Value& constant) {
  Initializer it{.name = constant.name, .type = {*constant.dtype}, .data = constant.data};
  for (const Dim& dim : *constant.shape) it.type.shape.push_back(dim.fixed);
  return it;
}

// Without a `file`, an external tensor's location is "#NAME", as in ONNX's ModelContainer.
absl::StatusOr<Serialized> Write(const Exported& model, std::optional<int64_t> threshold,
                                 const std::string& file) {
  std::vector<const Value*> constants;
  onnx::ModelProto proto;
  try {
    proto = Writer(model).Model(constants);
  } catch (const ConversionError& error) {
    return Invalid(error.what());
  }
  CAIRN_RETURN_IF_ERROR(Check(proto, constants));
  int64_t total = 0;
  for (const Value* constant : constants) total += std::ssize(*constant->data);
  if (!threshold && !file.empty() && total > kLargestMessage) threshold = kDefaultThreshold;
  Serialized result;
  int64_t offset = 0;
  for (const Value* constant : constants) {
    onnx::TensorProto& tensor = AddInitializer(*constant, proto);
    const int64_t size = std::ssize(*constant->data);
    // Runtimes read sizes and options while they infer shapes, before any external data.
    const bool is_option = !constant->is_weight && size < kDefaultThreshold;
    if (!threshold || size < *threshold || size == 0 || is_option) continue;
    const auto set = [&](const char* key, const std::string& value) {
      auto& entry = *tensor.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    };
    tensor.set_data_location(onnx::TensorProto::EXTERNAL);
    set("location", file.empty() ? "#" + constant->name : file);
    Initializer& external = result.tensors.emplace_back(Describe(*constant));
    total -= size;
    if (file.empty()) continue;
    const int64_t alignment = size >= (1 << 20) ? 4096 : 64;  // So that it can be mapped.
    external.offset = (offset + alignment - 1) / alignment * alignment;
    offset = external.offset + size;
    set("offset", absl::StrCat(external.offset));
    set("length", absl::StrCat(size));
  }
  if (total > kLargestMessage) {
    return Invalid("the weights take ", total >> 20, " MiB, more than an ONNX message can hold; ",
                   "keep them outside it with large_model=True and a low external_threshold");
  }
  for (size_t i = 0; i < constants.size(); ++i) {
    onnx::TensorProto& tensor = *proto.mutable_graph()->mutable_initializer(static_cast<int>(i));
    if (!tensor.has_data_location()) tensor.set_raw_data(*constants[i]->data);
  }
  result.model = proto.SerializeAsString();
  return result;
}

}  // namespace

absl::StatusOr<Serialized> Serialize(const Exported& model,
                                     std::optional<int64_t> external_threshold) {
  return Write(model, external_threshold, "");
}

absl::StatusOr<Serialized> SerializeAsFunction(const Exported& model, const std::string& domain,
                                               const std::string& name, int64_t embed_below) {
  Graph body = model.builder->main;
  body.inputs = FunctionInputs(body, embed_below);
  Serialized result;
  for (const Value* input : body.inputs) {
    if (input->data) result.tensors.push_back(Describe(*input));
  }
  try {
    const onnx::ModelProto functions = Writer(model).Functions(body, domain, name);
    if (functions.ByteSizeLong() > kLargestMessage) {
      return Invalid("the weights are too large to embed in a function; set return_initializer");
    }
    result.model = functions.SerializeAsString();
  } catch (const ConversionError& error) {
    return Invalid(error.what());
  }
  return result;
}

absl::Status Save(const Exported& model, const std::filesystem::path& path,
                  std::optional<int64_t> external_threshold) {
  const fs::path side = path.native() + ".data";
  CAIRN_ASSIGN_OR_RETURN(const Serialized written,
                         Write(model, external_threshold, side.filename()));
  if (!written.tensors.empty()) {
    CAIRN_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(side));
    int64_t size = 0;
    for (const Initializer& tensor : written.tensors) {
      CAIRN_RETURN_IF_ERROR(file.Append(std::string(tensor.offset - size, '\0')));
      CAIRN_RETURN_IF_ERROR(file.Append(*tensor.data));
      size = tensor.offset + std::ssize(*tensor.data);
    }
    CAIRN_RETURN_IF_ERROR(file.Commit());
  }
  return WriteFileAtomically(path, written.model);
}

}  // namespace cairn::exporter
