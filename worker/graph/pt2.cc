// Reads a .pt2 archive: its signature, weights and guards. The graphs are pt2_graph.cc's.
#include <algorithm>
#include <cstring>
#include <map>
#include <nlohmann/json.hpp>

#include "base/status.h"
#include "storage/formats/binary/zip.h"
#include "worker/graph/program.h"
#include "worker/graph/pt2_graph.h"
#include "worker/graph/size_expression.h"

namespace cairn::graph {
namespace {

using Json = nlohmann::json;

constexpr int kSchemaVersion = 8;

// The elements that `layout` picks out of `storage`, dense and row-major.
absl::StatusOr<std::string> Densify(std::string storage, const ValueInfo& layout, int64_t bytes) {
  const int64_t element = formats::InfoOf(layout.dtype).size;
  const int64_t available = static_cast<int64_t>(storage.size()) / element;
  const int64_t offset = layout.storage_offset.fixed;
  bool dense = true, valid = offset >= 0 && layout.strides.size() == layout.shape.size();
  double last = offset;
  int64_t dense_stride = 1;
  for (int axis = std::ssize(layout.shape) - 1; valid && axis >= 0; --axis) {
    const int64_t size = layout.shape[axis].fixed, stride = layout.strides[axis].fixed;
    valid = stride >= 0;
    dense &= size == 1 || stride == dense_stride;
    dense_stride *= size;
    last += static_cast<double>(size - 1) * stride;
  }
  if (!valid || last >= available) return Invalid("its data is shorter than its shape says");
  if (dense) {
    storage.resize(offset * element + bytes);
    return std::move(storage.erase(0, offset * element));
  }
  std::string result(bytes, '\0');
  for (int64_t i = 0; i < bytes / element; ++i) {
    int64_t source = offset, rest = i;
    for (int axis = std::ssize(layout.shape) - 1; axis >= 0; --axis) {
      source += rest % layout.shape[axis].fixed * layout.strides[axis].fixed;
      rest /= layout.shape[axis].fixed;
    }
    std::memcpy(&result[i * element], &storage[source * element], element);
  }
  return result;
}

void Replace(Value from, Value to, Argument& argument) {
  if (auto* value = std::get_if<Value>(&argument.content); value && value->id == from.id) {
    *value = to;
  } else if (auto* items = std::get_if<Argument::List>(&argument.content)) {
    for (Argument& item : *items) Replace(from, to, item);
  }
}

void Replace(Value from, Value to, Graph& graph) {
  for (Node& node : graph.nodes) {
    for (Argument& argument : node.arguments) Replace(from, to, argument);
    for (Keyword& keyword : node.keywords) Replace(from, to, keyword.argument);
  }
  for (Value& output : graph.outputs) {
    if (output.id == from.id) output = to;
  }
}

// Replaces symbols by the axes that they come from. False if one comes from none.
bool Substitute(const std::map<std::string, SizeExpression>& sources, SizeExpression& expression) {
  if (expression.op == "symbol") {
    const auto found = sources.find(expression.name);
    if (found != sources.end()) expression = found->second;
    return found != sources.end();
  }
  return std::ranges::all_of(expression.operands,
                             [&](SizeExpression& it) { return Substitute(sources, it); });
}

// Collects the conditions that capture recorded, and adds those that the inputs' shapes imply: that
// two axes are equal, that one follows from others, and that an axis lies within its range.
std::vector<std::string> ReadGuards(const Json& model, const Graph& graph) {
  std::vector<std::string> guards;
  for (const Json& code : model.value("guards_code", Json::array())) {
    const auto parsed = SizeExpression::Parse(code.get<std::string>());
    guards.push_back(parsed.ok() ? parsed->ToText() : code.get<std::string>());
  }
  std::map<std::string, SizeExpression> sources;  // By a size's text.
  std::vector<std::pair<SizeExpression, SizeExpression>> derived;
  for (const Value input : graph.inputs) {
    const ValueInfo& info = graph.infos[input.id];
    for (int64_t i = 0; i < std::ssize(info.shape); ++i) {
      const std::string& text = info.shape[i].expression;
      if (text.empty()) continue;
      const SizeExpression axis{.op = "axis", .number = i, .name = info.name};
      if (const auto [first, is_new] = sources.try_emplace(text, axis); !is_new) {
        guards.push_back(SizeExpression{"eq", {axis, first->second}}.ToText());
      } else if (auto size = SizeExpression::Parse(text); size.ok() && size->op != "symbol") {
        derived.emplace_back(axis, *std::move(size));
      }
    }
  }
  for (auto& [axis, size] : derived) {
    if (Substitute(sources, size)) guards.push_back(SizeExpression{"eq", {axis, size}}.ToText());
  }
  for (const auto& [symbol, range] : model.at("range_constraints").items()) {
    if (!sources.contains(symbol)) continue;
    const std::string axis = sources[symbol].ToText();
    const Json &least = range.at("min_val"), &most = range.at("max_val");
    if (least.is_number() && least > 2) guards.push_back(axis + " >= " + least.dump());
    if (most.is_number()) guards.push_back(axis + " <= " + most.dump());
  }
  return guards;
}

class ArchiveReader {
 public:
  explicit ArchiveReader(formats::ZipReader archive) : archive_(std::move(archive)) {}

  absl::StatusOr<Program> Read() && {
    constexpr std::string_view kModel = "models/model.json";
    const std::vector<std::string> names = archive_.Names();
    const auto found = std::ranges::find_if(names, [&](auto& it) { return it.ends_with(kModel); });
    if (found == names.end())
      return Invalid("it has no ", kModel, "; write it with torch.export.save");
    folder_ = found->substr(0, found->size() - kModel.size());
    CAIRN_ASSIGN_OR_RETURN(const Json model, ReadJson(kModel));
    if (const int version = model.at("schema_version").at("major"); version != kSchemaVersion) {
      return Invalid("its schema has version ", version, ", but cairn reads version ",
                     kSchemaVersion);
    }
    for (const std::string kind : {"weights", "constants"}) {
      CAIRN_ASSIGN_OR_RETURN(const Json payloads,
                             ReadJson("data/" + kind + "/model_" + kind + "_config.json"));
      for (const auto& [name, payload] : payloads.at("config").items()) {
        payloads_[name] = payload;
        payloads_[name]["file"] = "data/" + kind + "/" + payload.at("path_name").get<std::string>();
      }
    }
    const Json& module = model.at("graph_module");
    graph() = ReadPt2Graph(module.at("graph"));
    CAIRN_RETURN_IF_ERROR(SortInputs(module.at("signature").at("input_specs")));
    SortOutputs(module.at("signature").at("output_specs"));
    program_.guards = ReadGuards(model, graph());
    return std::move(program_);
  }

 private:
  Graph& graph() { return program_.graph; }

  absl::StatusOr<Json> ReadJson(std::string_view name) {
    CAIRN_ASSIGN_OR_RETURN(const std::string text, archive_.Read(absl::StrCat(folder_, name)));
    return Json::parse(text);
  }

  // The archive lists weights among the graph's inputs. This keeps only the user's inputs there.
  absl::Status SortInputs(const Json& specs) {
    const std::vector<Value> all = std::exchange(graph().inputs, {});
    for (size_t i = 0; i < all.size(); ++i) {
      if (all[i].id < 0) continue;
      const std::string kind = specs.at(i).begin().key();
      const Json& spec = specs[i].front();
      if (kind == "user_input") {
        graph().inputs.push_back(all[i]);
        targets_[graph().infos[all[i].id].name] = all[i];
      } else if (kind == "parameter" || kind == "buffer" || kind == "tensor_constant") {
        const std::string name = spec.at(kind + "_name");
        const bool in_state_dict = kind != "tensor_constant" && spec.value("persistent", true);
        CAIRN_RETURN_IF_ERROR(WithContext(AddWeight(name, all[i], in_state_dict), name));
      } else if (kind != "token") {  // A token only orders calls that have side effects.
        return Invalid("it has an input of the unsupported kind ", kind);
      }
    }
    return absl::OkStatus();
  }

  absl::Status AddWeight(const std::string& name, Value value, bool in_state_dict) {
    const Json& payload = payloads_.at(name);
    if (payload.at("use_pickle")) {
      return Invalid("it is of a subclass of Tensor; replace it by a plain tensor");
    }
    const Json& meta = payload.at("tensor_meta");
    const std::string file = payload.at("file");
    const auto [twin, is_new] = places_.try_emplace(file + meta.dump(), graph().weights.size());
    // Two names with the same data file and layout are one tied weight. Its main name is one that
    // the state dict has, if there is any.
    if (!is_new && program_.weights[twin->second] != nullptr) {
      Weight& tied = graph().weights[twin->second];
      if (in_state_dict && std::exchange(tied.in_state_dict, true)) {
        tied.tied_names.push_back(name);
      } else if (in_state_dict) {
        tied.name = name;
      }
      Replace(value, tied.value, graph());
      targets_[name] = tied.value;
      return absl::OkStatus();
    }
    const ValueInfo layout = ReadTensorMeta(meta);
    formats::TensorType type{layout.dtype};
    for (const Size& size : layout.shape) type.shape.push_back(size.fixed);
    const std::optional<int64_t> bytes = type.ByteSize();
    if (!bytes) return Invalid("its shape is not valid");
    CAIRN_ASSIGN_OR_RETURN(std::string data, archive_.Read(folder_ + file));
    const bool fake = data.empty() && *bytes > 0;
    if (*bytes == 0) data.clear();
    if (!data.empty()) {
      CAIRN_ASSIGN_OR_RETURN(data, Densify(std::move(data), layout, *bytes));
    }
    program_.weights.push_back(fake ? nullptr
                                    : std::make_shared<const std::string>(std::move(data)));
    graph().weights.push_back({.name = name,
                               .shape = type.shape,
                               .start = Weight::Start::kCaptured,
                               .trainable = payload.at("is_param") && meta.at("requires_grad"),
                               .value = value,
                               .dtype = type.dtype,
                               .in_state_dict = in_state_dict});
    targets_[name] = value;
    return absl::OkStatus();
  }

  // The archive lists the new values of buffers and inputs among the outputs. They become updates.
  void SortOutputs(const Json& specs) {
    const std::vector<Value> all = std::exchange(graph().outputs, {});
    for (size_t i = 0; i < all.size(); ++i) {
      if (all[i].id < 0) continue;
      const std::string kind = specs.at(i).begin().key();
      if (const size_t end = kind.find("_mutation"); end != std::string::npos) {
        const std::string target = specs[i].front().at(kind.substr(0, end) + "_name");
        graph().updates.push_back({targets_.at(target), all[i]});
      } else if (kind != "token") {
        graph().outputs.push_back(all[i]);
      }
    }
  }

  formats::ZipReader archive_;
  std::string folder_;
  Program program_;
  std::map<std::string, Json> payloads_;
  std::map<std::string, size_t> places_;  // Of weights, by their file and layout.
  std::map<std::string, Value> targets_;  // What an update can name.
};

}  // namespace

absl::StatusOr<Program> ReadPt2(const std::filesystem::path& path) {
  CAIRN_ASSIGN_OR_RETURN(formats::ZipReader archive, formats::ZipReader::Open(path));
  absl::StatusOr<Program> program;
  try {
    program = ArchiveReader(std::move(archive)).Read();
  } catch (const std::runtime_error& error) {
    program = Invalid(error.what());
  } catch (const std::exception& error) {
    program = Invalid("it is damaged (", error.what(), ")");
  }
  if (program.ok()) return program;
  return WithContext(program.status(), "cannot read the captured program " + path.native());
}

}  // namespace cairn::graph
