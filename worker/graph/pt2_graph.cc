#include "worker/graph/pt2_graph.h"

#include <map>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <unordered_map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "worker/graph/size_expression.h"

namespace cairn::graph {
namespace {

using formats::DType;
using Json = nlohmann::json;

// The archive numbers types, layouts and memory formats in its own way.
DType ReadDType(int code) {
  static const std::map<int, DType> types = {
      {1, DType::kUInt8},       {2, DType::kInt8},    {3, DType::kInt16},
      {4, DType::kInt32},       {5, DType::kInt64},   {6, DType::kFloat16},
      {7, DType::kFloat32},     {8, DType::kFloat64}, {10, DType::kComplex64},
      {11, DType::kComplex128}, {12, DType::kBool},   {13, DType::kBFloat16}};
  if (!types.contains(code)) {
    throw std::runtime_error(
        "it has tensors of a type that is not supported (float8, complex32, or unsigned beyond 8 "
        "bits); convert them to another type");
  }
  return types.at(code);
}

int ReadMemoryFormat(int code) { return std::array{0, 0, 2, 3, 1}.at(code); }

int ReadLayout(int code) {
  constexpr int kStrided = 7;
  if (code != kStrided) throw std::runtime_error("it has sparse tensors; make them dense");
  return 0;
}

std::string ReadExpression(const Json& symbolic) {
  if (!symbolic.contains("as_expr")) return "";
  // A model has few distinct sizes, each of them many times.
  thread_local std::unordered_map<std::string, std::string> known;
  const auto& text = symbolic["as_expr"].at("expr_str").get_ref<const std::string&>();
  const auto [entry, is_new] = known.try_emplace(text, text);
  if (is_new) {
    if (const auto parsed = SizeExpression::Parse(text); parsed.ok()) {
      entry->second = parsed->ToText();
    }
  }
  return entry->second;
}

Size ReadSize(const Json& size) {
  return {size.value("as_int", int64_t{-1}), ReadExpression(size)};
}

std::string OperatorName(std::string_view target) {
  constexpr std::string_view kOps = "torch.ops.";
  if (!target.starts_with(kOps)) {
    std::string_view name = target.substr(target.rfind('.') + 1);
    for (const std::string_view prefix : {"_sym_", "sym_"}) name = absl::StripPrefix(name, prefix);
    return absl::StrCat("size::", absl::StripSuffix(name, "_"));
  }
  std::string name(absl::StripSuffix(target.substr(kOps.size()), ".default"));
  return name.replace(name.find('.'), 1, "::");
}

// The innermost frame that is not PyTorch's own, or else the innermost.
std::string SourceLine(std::string_view trace) {
  const std::vector<std::string_view> lines = absl::StrSplit(trace, '\n');
  std::string best;
  bool best_is_users = false;
  for (size_t i = 0; i < lines.size(); ++i) {
    const std::vector<std::string_view> parts = absl::StrSplit(lines[i], '"');
    if (parts.size() != 3 || absl::StripAsciiWhitespace(parts[0]) != "File") continue;
    const bool users = parts[1].find("/torch/") == std::string::npos &&
                       parts[1].find("/cairn/export/") == std::string::npos;
    if (best_is_users && !users) continue;
    best_is_users = users;
    const std::string_view number = absl::StripPrefix(parts[2], ", line ");
    best = absl::StrCat(parts[1], ":", number.substr(0, number.find(',')));
    const auto code = i + 1 < lines.size() ? absl::StripAsciiWhitespace(lines[i + 1]) : "";
    if (!code.empty() && !code.starts_with("File \"")) absl::StrAppend(&best, ": ", code);
  }
  return best;
}

Origin ReadOrigin(const Json& metadata) {
  Origin origin{.line = SourceLine(metadata.value("stack_trace", ""))};
  const std::string stack = metadata.value("nn_module_stack", "");
  for (const std::string_view entry : absl::StrSplit(stack, ';')) {
    const std::vector<std::string> parts = absl::StrSplit(entry, ',');
    if (parts.size() == 3 && !parts[1].empty() && !parts[0].starts_with("_empty_nn_module")) {
      origin.modules.push_back({parts[0], parts[1], parts[2]});
    }
  }
  const std::string function = metadata.value("torch_fn", "");
  constexpr std::string_view kMethod = ";method_descriptor.";
  if (const size_t place = function.find(kMethod); place != std::string::npos) {
    origin.method = function.substr(place + kMethod.size());
  }
  return origin;
}

class GraphReader {
 public:
  explicit GraphReader(const Json& json) : json_(json) {}

  Graph Read() && {
    for (const Json& input : json_.at("inputs")) {
      graph_.inputs.push_back(NameOf(input) ? Define(NameOf(input)) : Value{});
    }
    for (const Json& node : json_.at("nodes")) ReadNode(node);
    for (const Json& output : json_.at("outputs")) graph_.outputs.push_back(ReadOutput(output));
    return std::move(graph_);
  }

 private:
  // The name of the one value that an argument stands for, or null.
  static const Json* NameOf(const Json& argument) {
    if (!argument.is_object() || argument.empty()) return nullptr;
    if (argument.contains("name")) return &argument["name"];
    if (argument.contains("as_name")) return &argument["as_name"];
    return NameOf(argument.front());
  }

  Value Define(const Json* name) {
    const Value value = graph_.NewValue();
    ValueInfo& info = graph_.infos.emplace_back();
    if (name == nullptr) return value;
    const std::string key = *name;
    values_[key] = value;
    if (const Json& tensors = json_.at("tensor_values"); tensors.contains(key)) {
      info = ReadTensorMeta(tensors[key]);
    }
    for (const auto& [table, dtype] : {std::pair{"sym_int_values", DType::kInt64},
                                       {"sym_bool_values", DType::kBool},
                                       {"sym_float_values", DType::kFloat64}}) {
      if (!json_.contains(table) || !json_[table].contains(key)) continue;
      info = {.kind = ValueInfo::Kind::kNumber,
              .dtype = dtype,
              .expression = ReadExpression(json_[table][key])};
    }
    info.name = key;
    return value;
  }

  Value Compute(std::string op, Argument::List arguments) {
    const Value result = Define(nullptr);
    graph_.nodes.push_back({std::move(op), std::move(arguments), {result}});
    return result;
  }

  static double ReadFloat(const Json& number) {
    return number.is_string() ? std::stod(number.get<std::string>()) : number.get<double>();
  }

  Argument ReadArgument(const Json& argument) {
    if (argument.empty() || !argument.is_object()) throw std::runtime_error("an argument is empty");
    return ReadAs(argument.begin().key(), argument.front());
  }

  Argument ReadAs(const std::string& kind, const Json& content) {
    if (kind == "as_none") return None{};
    if (kind == "as_name") return values_.at(content);
    if (kind == "as_tensor") return values_.at(content.at("name"));
    if (kind == "as_int") return content.get<int64_t>();
    if (kind == "as_bool") return content.get<bool>();
    if (kind == "as_float") return ReadFloat(content);
    if (kind == "as_string") return content.get_ref<const std::string&>().c_str();
    if (kind == "as_operator") return OperatorName(content.get<std::string>()).c_str();
    if (kind == "as_scalar_type") return ReadDType(content);
    if (kind == "as_memory_format") return ReadMemoryFormat(content);
    if (kind == "as_layout") return ReadLayout(content);
    if (kind == "as_device") return RunDevice{};
    if (kind == "as_complex") {
      return Compute("size::complex",
                     {ReadFloat(content.at("real")), ReadFloat(content.at("imag"))});
    }
    if (content.is_array()) {
      // The kind of a list is the plural of its items' kind: "as_ints" holds "as_int", and
      // "as_int_lists" holds "as_ints".
      const std::string each = kind == "as_nested_tensors" ? "as_tensors"
                               : kind.ends_with("_lists")  ? kind.substr(0, kind.size() - 6) + "s"
                                                           : kind.substr(0, kind.size() - 1);
      Argument::List items;
      for (const Json& item : content) items.push_back(ReadAs(each, item));
      return items;
    }
    if (kind.starts_with("as_sym_") || kind == "as_optional_tensor") return ReadArgument(content);
    throw std::runtime_error("it has an argument of the unsupported kind " + kind);
  }

  Value ReadOutput(const Json& output) {
    Argument argument = ReadArgument(output);
    if (const auto* value = std::get_if<Value>(&argument.content)) return *value;
    const bool is_number = std::holds_alternative<bool>(argument.content) ||
                           std::holds_alternative<int64_t>(argument.content) ||
                           std::holds_alternative<double>(argument.content);
    return is_number ? Compute("size::pos", {std::move(argument)}) : Value{};
  }

  void ReadNode(const Json& json) {
    Node node{.op = OperatorName(json.at("target").get<std::string>()),
              .origin = ReadOrigin(json.at("metadata"))};
    if (!node.origin.modules.empty()) node.scope = node.origin.modules.back().path;
    for (const Json& input : json.at("inputs")) {
      const Json& argument = input.at("arg");
      const bool is_graph = argument.contains("as_graph");
      if (is_graph) {
        Graph& inner = node.subgraphs.emplace_back(ReadPt2Graph(argument["as_graph"].at("graph")));
        for (Value& value : inner.inputs) {
          if (value.id < 0) value = inner.NewValue();
        }
        inner.infos.resize(inner.value_count);
      }
      Argument read = is_graph ? Argument() : ReadArgument(argument);
      constexpr int kByName = 2;
      if (input.contains("kind") && input["kind"] == kByName) {
        node.keywords.push_back({input.at("name"), std::move(read)});
      } else {
        node.arguments.push_back(std::move(read));
      }
    }
    for (const Json& output : json.at("outputs")) {
      if (!output.empty() && output.front().is_array()) {
        for (const Json& item : output.front()) node.results.push_back(Define(NameOf(item)));
      } else {
        node.results.push_back(Define(NameOf(output)));
      }
    }
    if (node.op.starts_with("aten::_unique") || node.op.starts_with("aten::unique_")) {
      // PyTorch 2.11 records the input's type for the indices and the counts.
      for (size_t i = 1; i < node.results.size(); ++i)
        graph_.infos[node.results[i].id].dtype = DType::kInt64;
    }
    graph_.nodes.push_back(std::move(node));
  }

  const Json& json_;
  Graph graph_;
  std::unordered_map<std::string, Value> values_;
};

}  // namespace

Graph ReadPt2Graph(const Json& graph) { return GraphReader(graph).Read(); }

ValueInfo ReadTensorMeta(const Json& meta) {
  ReadLayout(meta.at("layout"));
  ValueInfo info{.kind = ValueInfo::Kind::kTensor,
                 .dtype = ReadDType(meta.at("dtype")),
                 .storage_offset = ReadSize(meta.at("storage_offset"))};
  for (const Json& size : meta.at("sizes")) info.shape.push_back(ReadSize(size));
  for (const Json& size : meta.at("strides")) info.strides.push_back(ReadSize(size));
  return info;
}

}  // namespace cairn::graph
