#include "proto/spec/compiler/python_model.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/status.h"
#include "base/text.h"
#include "proto/spec/compiler/job_specs.h"
#include "proto/spec/kinds/kinds.h"
#include "proto/spec/names.h"

namespace cairn::spec {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<Json> ToJson(const v1::Value& value) {
  if (value.has_input() || value.has_output()) {
    return Invalid("a reference must be a whole argument, not a part of one");
  }
  Json json = value.has_list() ? Json::array() : value.has_map() ? Json::object() : Json();
  for (const v1::Value& item : value.list().items()) {
    CAIRN_ASSIGN_OR_RETURN(json.emplace_back(), ToJson(item));
  }
  for (const v1::Field& field : value.map().fields()) {
    CAIRN_ASSIGN_OR_RETURN(json[field.name()], ToJson(field.value()));
  }
  if (value.has_boolean()) json = value.boolean();
  if (value.has_integer()) json = value.integer();
  if (value.has_number()) json = value.number();
  if (value.has_text()) json = value.text();
  if (!value.has_plain()) return json;
  const std::string& text = value.plain();
  if (text == "true" || text == "True") return Json(true);
  if (text == "false" || text == "False") return Json(false);
  const bool is_whole = text.find_first_of(".eE") == std::string::npos;
  if (const auto number = ParseInteger(text); number && is_whole) return Json(*number);
  if (const auto number = ParseFloat(text)) return Json(*number);
  return Json(text);
}

absl::Status SpellArguments(const std::string& owner, v1::ValueMap& args) {
  for (v1::Field& field : *args.mutable_fields()) {
    if (field.value().has_input() || field.value().has_output()) continue;
    const absl::StatusOr<Json> json = ToJson(field.value());
    CAIRN_RETURN_IF_ERROR(WithContext(json.status(), owner + ".args." + field.name()));
    const bool as_it_is = json->is_string() && !Json::accept(json->get<std::string>());
    field.mutable_value()->set_text(as_it_is ? json->get<std::string>() : json->dump());
  }
  return absl::OkStatus();
}

// Adds `file` to the job's code unless that has it already, and gives its name in the snapshot of
// the code.
absl::StatusOr<std::string> AddToCode(fs::path file, v1::JobSpec& spec) {
  if (file.is_relative()) {
    if (!spec.code().empty() && CheckInnerPath(file.native()).ok()) return file.native();
    return Invalid("give ", file.native(), " as an absolute path, or list it under `code`");
  }
  file = file.lexically_normal();
  for (const std::string& given : spec.code()) {
    fs::path path = fs::path(given).lexically_normal();
    if (!path.has_filename()) path = path.parent_path();
    if (std::ranges::mismatch(path, file).in1 == path.end()) {
      return file.lexically_relative(path.parent_path()).native();
    }
  }
  spec.add_code(file.native());
  return file.filename().native();
}

// A record among a job's parameters, and its field that holds FILE:FUNCTION.
struct Function {
  std::string record;
  const char* field;

  bool IsIn(const v1::JobSpec& spec) const {
    const v1::Value* given = FindValue(spec.params(), record);
    return given != nullptr && FindValue(given->map(), field) != nullptr;
  }
};

std::array<Function, 3> FunctionsOf(const Kind& kind) {
  return {{{kind.python_param, "python"}, {"loss", "step"}, {"optimizer", "factory"}}};
}

absl::Status PlaceFile(v1::ValueMap& model, const char* field, v1::JobSpec& spec) {
  v1::Value& python = *FindValue(&model, field);
  const std::string text = python.has_text() ? python.text() : python.plain();
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos || colon == 0 || colon + 1 == text.size()) {
    return Invalid("expected FILE:FUNCTION, as in model.py:build");
  }
  const std::string file = text.substr(0, colon);
  if (!file.ends_with(".py")) return absl::OkStatus();  // A module that Python can import.
  CAIRN_ASSIGN_OR_RETURN(const std::string name, AddToCode(file, spec));
  python.set_text(name + text.substr(colon));
  if (fs::path(file).is_absolute() && FindValue(&model, "folder") == nullptr) {
    AddField(model, "folder").set_text(fs::path(file).lexically_normal().parent_path().native());
  }
  return absl::OkStatus();
}

absl::Status PlaceFunction(const Function& function, v1::JobSpec& spec) {
  if (!function.IsIn(spec)) return absl::OkStatus();
  v1::ValueMap& record = *FindValue(spec.mutable_params(), function.record)->mutable_map();
  CAIRN_RETURN_IF_ERROR(
      WithContext(PlaceFile(record, function.field, spec), function.record + "." + function.field));
  v1::Value* args = FindValue(&record, "args");
  return args != nullptr && args->has_map() ? SpellArguments(function.record, *args->mutable_map())
                                            : absl::OkStatus();
}

v1::JobSpec CaptureFor(const v1::JobSpec& training, const Kind& kind, bool has_module) {
  v1::JobSpec capture = training;
  capture.set_name(training.name() + "_capture");
  capture.set_kind(kind.name);
  capture.clear_ranks();
  capture.clear_needs();
  *capture.mutable_needs()->mutable_labels() = training.needs().labels();
  capture.mutable_needs()->set_memory_bytes(training.needs().memory_bytes());
  capture.clear_params();
  for (const v1::Field& field : training.params().fields()) {
    if (std::ranges::count(kind.params, field.name(), &Param::name) > 0 &&
        (has_module || field.name() != "model")) {
      *capture.mutable_params()->add_fields() = field;
    }
  }
  return capture;
}

}  // namespace

bool HasPythonModel(const v1::JobSpec& spec) {
  const absl::StatusOr<const Kind*> kind = FindKind(spec.kind());
  if (!kind.ok() || !(*kind)->takes_python_model) return false;
  return std::ranges::any_of(FunctionsOf(**kind),
                             [&](const Function& it) { return it.IsIn(spec); });
}

absl::StatusOr<std::vector<v1::JobSpec>> ExpandPythonModel(v1::JobSpec spec) {
  CAIRN_ASSIGN_OR_RETURN(const Kind* kind, FindKind(spec.kind()));
  const auto [module, step, optimizer] = FunctionsOf(*kind);
  const bool has_module = module.IsIn(spec);
  v1::Value* given = FindValue(spec.mutable_params(), module.record);
  v1::ValueMap* model = given != nullptr && given->has_map() ? given->mutable_map() : nullptr;
  const bool may_capture = !kind->capture_kind.empty() && model != nullptr;
  if (may_capture && has_module && (FindValue(model, "layers") || FindValue(model, "captured"))) {
    return Invalid("model: give only one of `layers`, `python` and `captured`");
  }
  const auto listed_code = spec.code();
  CAIRN_RETURN_IF_ERROR(PlaceFunction(module, spec));
  CAIRN_RETURN_IF_ERROR(PlaceFunction(step, spec));
  std::vector<v1::JobSpec> jobs;
  if (may_capture && (has_module || (step.IsIn(spec) && !FindValue(model, "captured")))) {
    CAIRN_ASSIGN_OR_RETURN(const Kind* capture_kind, FindKind(kind->capture_kind));
    jobs.push_back(CaptureFor(spec, *capture_kind, has_module));
    if (has_module) model->clear_fields();
    v1::OutputReference& captured = *AddField(*model, "captured").mutable_output();
    captured.set_job(FullNameOf(jobs.back()));
    captured.set_output("model");
    *spec.mutable_code() = listed_code;
    if (!optimizer.IsIn(spec)) {
      spec.clear_code();
      spec.clear_version();
    }
  }
  CAIRN_RETURN_IF_ERROR(PlaceFunction(optimizer, spec));
  jobs.push_back(std::move(spec));
  return jobs;
}

std::string FolderOfPythonModel(const Kind& kind, const Json& params) {
  if (!kind.takes_python_model) return "";
  for (const Function& function : FunctionsOf(kind)) {
    const Json::json_pointer folder("/" + function.record + "/folder");
    if (params.contains(folder) && params[folder].is_string()) return params[folder];
  }
  return "";
}

}  // namespace cairn::spec
