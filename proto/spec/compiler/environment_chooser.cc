#include "proto/spec/compiler/environment_chooser.h"

#include "base/status.h"
#include "proto/spec/compiler/python_model.h"
#include "proto/spec/kinds/returnn_config.h"
#include "storage/files/installed.h"

namespace cairn::spec {
namespace {

constexpr char kReturnnPython[] = "returnn_python_exe";

bool NamesPythonCode(const v1::JobSpec& spec, const Json& params) {
  return HasPythonModel(spec) || (params.contains(kReturnnPython) && HasReturnnConfig(params));
}

absl::Status CheckFits(const Recipe& recipe) {
  const RecipeEnvironment& environment = *recipe.environment;
  if (environment.type == kImageType) return absl::OkStatus();
  if (!environment.has_python && !recipe.kind->program.empty()) {
    return Invalid(environment.path, " has no Python 3, which a job of kind '", recipe.kind->name,
                   "' would run; install one there, or say `environment: none`");
  }
  // A bare name is looked up in the environment.
  const Json python = recipe.params.value(kReturnnPython, Json());
  if (python.is_null() ||
      (python.is_string() && python.get<std::string>().find('/') == std::string::npos)) {
    return absl::OkStatus();
  }
  return Invalid(kReturnnPython, " would run in place of the Python of ", environment.path,
                 "; remove it, or say `environment: none`");
}

}  // namespace

absl::Status EnvironmentChooser::SetDefault(const v1::Environment& given) {
  CAIRN_ASSIGN_OR_RETURN(default_, Read(given));
  return absl::OkStatus();
}

absl::StatusOr<EnvironmentChooser::Shared> EnvironmentChooser::Read(const v1::Environment& given) {
  if (given.path().empty()) {
    if (given.id().empty() && given.binds().empty()) return Shared();
    return Invalid("it has no path");
  }
  const std::vector<std::string> binds(given.binds().begin(), given.binds().end());
  const std::lock_guard lock(mutex_);
  Shared& known = read_[{given.path(), given.id(), binds}];
  if (known != nullptr) return known;
  RecipeEnvironment environment = {.path = given.path(), .id = given.id(), .binds = binds};
  CAIRN_RETURN_IF_ERROR(content_.Describe(environment));
  for (const std::string& bind : binds) {
    if (environment.type != kImageType) {
      return Invalid("`binds` is for an image, and a job in ", given.path(),
                     " sees all files anyway; remove it");
    }
    if (!bind.starts_with('/')) return Invalid("binds: '", bind, "' is not an absolute path");
    if (bind.find(":/") != std::string::npos) {
      return Invalid("binds: each is shown at its own path, so give one path in place of ", bind);
    }
  }
  return known = std::make_shared<const RecipeEnvironment>(std::move(environment));
}

// The environment of the first model that the job uses. A training inherits only from its `capture`
// job, whose code it runs; of other models it reads at most the weights.
EnvironmentChooser::Shared EnvironmentChooser::FindInherited(
    const Kind& kind, const std::vector<CompiledUse>& uses) const {
  for (const CompiledUse& used : uses) {
    const auto model = of_models_.find(used.producer);
    if (model != of_models_.end() &&
        (kind.capture_kind.empty() || kind.capture_kind == model->second.kind->name)) {
      return model->second.environment;
    }
  }
  return nullptr;
}

absl::StatusOr<EnvironmentChooser::OfModel> EnvironmentChooser::Choose(
    const v1::JobSpec& spec, const std::vector<CompiledUse>& uses, Recipe& recipe) {
  const Kind& kind = *recipe.kind;
  const EnvironmentUse use = kind.environment_use;
  Shared inherited = FindInherited(kind, uses);
  if (use == EnvironmentUse::kNever) {
    // Such a job may pick or average checkpoints, which then still need their packages.
    if (spec.environment().path().empty()) return OfModel{std::move(inherited), &kind};
    return Invalid("a job of kind '", kind.name,
                   "' runs only cairn's own code, which no environment changes; remove it");
  }
  const bool follows_capture = inherited != nullptr && !kind.capture_kind.empty();
  if (spec.has_environment()) {
    CAIRN_ASSIGN_OR_RETURN(recipe.environment, Read(spec.environment()));
  } else if (use == EnvironmentUse::kAlways ||
             (NamesPythonCode(spec, recipe.params) && !follows_capture)) {
    recipe.environment = default_;
  } else {
    recipe.environment = std::move(inherited);
  }
  if (recipe.environment == nullptr) return OfModel();
  CAIRN_RETURN_IF_ERROR(CheckFits(recipe));
  return use == EnvironmentUse::kForModels ? OfModel{recipe.environment, &kind} : OfModel();
}

}  // namespace cairn::spec
