#include "ops/maker/description.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "base/status.h"
#include "base/text.h"
#include "ops/maker/embedded.h"

namespace cairn::maker {
namespace {

constexpr int kMostAxes = 16;

Json ToJson(const YAML::Node& node, int depth = 0) {
  if (depth > 20) throw YAML::Exception(node.Mark(), "this is nested too deeply");
  Json json;
  if (node.IsSequence()) {
    json = Json::array();
    for (const YAML::Node& item : node) json.push_back(ToJson(item, depth + 1));
  } else if (node.IsMap()) {
    json = Json::object();
    for (const auto& item : node) {
      const std::string key = item.first.Scalar();
      if (json.contains(key))
        throw YAML::Exception(item.first.Mark(), "'" + key + "' is given twice");
      json[key] = ToJson(item.second, depth + 1);
    }
  } else if (node.IsScalar()) {
    const std::string plain = node.Tag() == "?" ? absl::AsciiStrToLower(node.Scalar()) : "";
    if (int64_t number = 0; absl::SimpleAtoi(plain, &number)) return number;
    if (plain == "true" || plain == "false") return plain == "true";
    json = node.Scalar();
  }
  return json;
}

std::string Shown(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

bool IsIdentifier(const Json& name) {
  if (!name.is_string()) return false;
  const std::string text = name;
  return !text.empty() && text.size() <= 100 &&
         std::ranges::all_of(text, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

bool IsIndex(const Json& value, int64_t count) {
  return value.is_number_integer() && value >= 0 && value < count;
}

absl::Status RequireKnownKeys(const Json& map, const std::vector<std::string>& known) {
  if (!map.is_object())
    return Invalid("expected a map with keys such as ", known[0], " and ", known[1]);
  for (const auto& [key, value] : map.items()) {
    if (std::ranges::count(known, key) == 0)
      return Invalid("unknown key '", key, "'; ", Suggest(key, known));
  }
  return absl::OkStatus();
}

void SetDefault(Json& map, const char* key, const Json& value) {
  if (map[key].is_null()) map[key] = value;
}

Json AxesOf(const Json& tensor, int64_t input) {
  Json shape = Json::array();
  for (int axis = 0; axis < tensor["ndim"]; ++axis) shape.push_back({input, axis});
  return shape;
}

absl::Status CompleteTensor(Json& info, const std::string& default_name) {
  // Inputs are always made contiguous, and RETURNN gives is_inplace and bw_input no effect.
  CAIRN_RETURN_IF_ERROR(RequireKnownKeys(
      info,
      {"name", "ndim", "shape", "dtype", "gradient", "want_inplace", "host_memory", "dummy",
       "bw_in_var", "bw_grad_var", "bw_out_var", "need_contiguous", "is_inplace", "bw_input"}));
  SetDefault(info, "name", default_name);
  SetDefault(info, "dtype", "float32");
  SetDefault(info, "want_inplace", -1);
  SetDefault(info, "host_memory", false);
  if (info["shape"].is_array()) SetDefault(info, "ndim", info["shape"].size());
  if (!IsIndex(info["ndim"], kMostAxes + 1))
    return Invalid("give a shape, or an ndim from 0 to ", kMostAxes);
  SetDefault(info, "shape", std::vector<Json>(info["ndim"].get<size_t>()));
  if (!info["shape"].is_array() || info["shape"].size() != info["ndim"])
    return Invalid("shape must be a list of ndim sizes");
  if (!IsIdentifier(info["name"])) return Invalid("name must consist of letters, digits and _");
  if (ElementSize(info["dtype"]) == 0) {
    return Invalid("dtype ", Shown(info["dtype"]),
                   " is not float32, float64, int8, uint8, int32, int64 or bool");
  }
  if (!info["gradient"].is_null() && info["gradient"] != "disconnected")
    return Invalid("gradient can only be \"disconnected\"");
  if (!info["host_memory"].is_boolean()) return Invalid("host_memory must be true or false");
  for (const char* key : {"bw_in_var", "bw_grad_var", "bw_out_var"}) {
    if (info.contains(key) && !info[key].is_object()) return Invalid(key, " must be a map");
  }
  return absl::OkStatus();
}

absl::Status CheckShape(const Json& info, const Json& inputs, bool may_be_free) {
  for (const Json& axis : info["shape"]) {
    const bool refers = axis.is_array() && axis.size() == 2 &&
                        IsIndex(axis[0], std::ssize(inputs)) &&
                        IsIndex(axis[1], inputs[axis[0].get<size_t>()]["ndim"]);
    if (refers || IsIndex(axis, INT64_MAX) || (may_be_free && axis.is_null())) continue;
    return Invalid("shape has ", Shown(axis),
                   ", which is neither a size nor the [input, axis] of an input");
  }
  return absl::OkStatus();
}

absl::Status ResolveInPlace(Json& inputs, Json& outputs) {
  std::vector<bool> taken(outputs.size() + inputs.size());
  for (int64_t i = 0; i < std::ssize(inputs); ++i) {
    Json& wanted = inputs[i]["want_inplace"];
    if (wanted == "dummy_out") {
      wanted = outputs.size();
      outputs.push_back(
          {{"shape", AxesOf(inputs[i], i)}, {"dtype", inputs[i]["dtype"]}, {"dummy", true}});
      CAIRN_RETURN_IF_ERROR(CompleteTensor(outputs.back(), absl::StrCat("dummy_out_", i)));
    }
    if (wanted == -1) continue;
    if (!IsIndex(wanted, std::ssize(outputs)) || taken[wanted] ||
        outputs[wanted.get<size_t>()]["dtype"] != inputs[i]["dtype"]) {
      return Invalid("in_info[", i,
                     "]: want_inplace must be \"dummy_out\", or the index of an output ",
                     "of the same dtype that no other input wants");
    }
    taken[wanted] = true;
  }
  return absl::OkStatus();
}

absl::Status CompleteTensors(Json& fields) {
  for (const bool shapes :
       {false, true}) {  // Shapes refer to inputs, which must be complete first.
    for (const std::string list : {"in_info", "out_info"}) {
      if (!fields[list].is_array() || fields[list].empty())
        return Invalid(list, " must be a list of at least one tensor");
      for (size_t i = 0; i < fields[list].size(); ++i) {
        Json& info = fields[list][i];
        const absl::Status status =
            shapes ? CheckShape(info, fields["in_info"], list == "in_info")
                   : CompleteTensor(info, absl::StrCat(list == "in_info" ? "in" : "out", i));
        CAIRN_RETURN_IF_ERROR(WithContext(status, absl::StrCat(list, "[", i, "]")));
      }
    }
  }
  return ResolveInPlace(fields["in_info"], fields["out_info"]);
}

absl::Status CompleteCode(Json& fields) {
  Json& support = fields["c_extra_support_code"];
  std::string joined;
  for (const Json& part : support) {  // A map goes by key, and a single text is its own only part.
    if (!part.is_string()) return Invalid("c_extra_support_code must be text, or a map of texts");
    absl::StrAppend(&joined, joined.empty() ? "" : "\n", part.get<std::string>());
  }
  support = joined;
  if (!fields["c_fw_code"].is_string()) return Invalid("c_fw_code must be given, as text");
  if (!fields["c_bw_code"].is_string() && !fields["c_bw_code"].is_null())
    return Invalid("c_bw_code must be text");
  return absl::OkStatus();
}

// The info of a tensor in another role, with that role's overrides.
Json InRole(Json info, const char* role) {
  const Json overrides = info.value(role, Json::object());
  for (const char* key : {"want_inplace", "dummy", "bw_in_var", "bw_grad_var", "bw_out_var"})
    info.erase(key);
  info.update(overrides);
  return info;
}

}  // namespace

int ElementSize(const Json& dtype) {
  if (dtype == "float32" || dtype == "int32") return 4;
  if (dtype == "float64" || dtype == "int64") return 8;
  return dtype == "int8" || dtype == "uint8" || dtype == "bool" ? 1 : 0;
}

absl::StatusOr<Description> Description::FromJson(Json fields) {
  CAIRN_RETURN_IF_ERROR(RequireKnownKeys(
      fields, {"name", "in_info", "out_info", "c_fw_code", "c_bw_code", "c_extra_support_code",
               "code_version", "cpu_support", "grad_input_map"}));
  SetDefault(fields, "name", "Op");
  SetDefault(fields, "cpu_support", true);
  SetDefault(fields, "code_version", Json::array());
  if (!IsIdentifier(fields["name"])) return Invalid("name must consist of letters, digits and _");
  if (!fields["cpu_support"].is_boolean()) return Invalid("cpu_support must be true or false");
  CAIRN_RETURN_IF_ERROR(CompleteTensors(fields));
  CAIRN_RETURN_IF_ERROR(CompleteCode(fields));
  std::vector<int64_t> all(fields["in_info"].size() + 2 * fields["out_info"].size());
  std::iota(all.begin(), all.end(), 0);
  SetDefault(fields, "grad_input_map", all);
  const Json& chosen = fields["grad_input_map"];
  if (!chosen.is_array() || !std::all_of(chosen.begin(), chosen.end(), [&](const Json& i) {
        return IsIndex(i, std::ssize(all));
      })) {
    return Invalid("grad_input_map must be a list of positions from 0 to ", all.size() - 1);
  }
  return Description(std::move(fields));
}

absl::StatusOr<Description> Description::FromYaml(const std::string& text) {
  try {
    return FromJson(ToJson(YAML::Load(text)));
  } catch (const YAML::Exception& error) {
    return Invalid("line ", error.mark.line + 1, ": ", error.msg);
  }
}

absl::StatusOr<Description> Description::Builtin(const std::string& name) {
  const Json all = ToJson(YAML::Load(std::string(OpMakerFile("builtin_ops.yaml"))));
  if (!all.contains(name)) {
    std::vector<std::string> names;
    for (const auto& [known, fields] : all.items()) names.push_back(known);
    return Invalid("there is no built-in op '", name, "'; ", Suggest(name, names));
  }
  Json fields = all[name];
  const auto code = [&](const char* backward) {
    return absl::StrCat("cairn_run_builtin(", fields["operator"].dump(), ", ",
                        fields["results"].dump(), ", ", backward,
                        ", inputs, n_inputs, outputs, n_outputs);");
  };
  fields["name"] = name;
  fields["c_fw_code"] = code("false");
  if (fields.contains("grad_input_map")) fields["c_bw_code"] = code("true");
  fields.erase("operator");
  fields.erase("results");
  return FromJson(fields);
}

absl::StatusOr<Description> Description::Gradient() const {
  if (!has_gradient()) return Invalid(name(), " has no c_bw_code");
  const Json& inputs = fields_["in_info"];
  const Json& outputs = fields_["out_info"];
  const std::vector<int64_t> chosen = fields_["grad_input_map"];
  const auto place_of = [&](int64_t position) {
    return std::ranges::find(chosen, position) - chosen.begin();
  };

  Json grad_inputs = Json::array();
  for (const size_t position : chosen) {
    const size_t output = (position - inputs.size()) % outputs.size();
    Json info = position < inputs.size() ? inputs[position] : outputs[output];
    for (Json& axis : info["shape"]) {
      if (!axis.is_array()) continue;
      axis = place_of(axis[0]) < std::ssize(chosen) ? Json{place_of(axis[0]), axis[1]} : Json();
    }
    const bool is_gradient = position >= inputs.size() + outputs.size();
    if (is_gradient) info["name"] = "D_" + info["name"].get<std::string>();
    grad_inputs.push_back(InRole(info, is_gradient ? "bw_grad_var" : "bw_in_var"));
  }

  Json grad_outputs = Json::array();
  for (int64_t i = 0; i < std::ssize(inputs); ++i) {
    if (inputs[i]["gradient"] == "disconnected") continue;
    Json info = inputs[i];
    if (place_of(i) < std::ssize(chosen)) {
      info["shape"] = AxesOf(info, place_of(i));
    } else if (!info.value("bw_out_var", Json::object()).contains("shape") &&
               !std::all_of(info["shape"].begin(), info["shape"].end(),
                            [](const Json& axis) { return axis.is_number(); })) {
      return Invalid("grad_input_map leaves out in_info[", i,
                     "], so its gradient needs a shape in bw_out_var");
    }
    grad_outputs.push_back(InRole(info, "bw_out_var"));
  }

  Json fields = fields_;
  fields.update({{"name", "GradOf" + name()},
                 {"in_info", grad_inputs},
                 {"out_info", grad_outputs},
                 {"c_fw_code", fields_["c_bw_code"]},
                 {"c_bw_code", nullptr},
                 {"grad_input_map", nullptr}});
  absl::StatusOr<Description> gradient = FromJson(fields);
  CAIRN_RETURN_IF_ERROR(WithContext(gradient.status(), "GradOf" + name()));
  return gradient;
}

bool Description::Mentions(std::string_view word) const {
  return std::ranges::any_of(std::array{"c_fw_code", "c_extra_support_code"}, [&](const char* key) {
    return fields_[key].get_ref<const std::string&>().find(word) != std::string::npos;
  });
}

}  // namespace cairn::maker
