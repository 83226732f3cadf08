#include "server/service/engine/assignment.h"

#include <algorithm>
#include <chrono>
#include <set>

#include "base/status.h"
#include "proto/spec/kinds/kinds.h"
#include "server/service/ledger/summaries.h"
#include "storage/files/installed.h"

namespace cairn::server {
namespace {

absl::StatusOr<spec::Json> ResolveParams(const Ledger& ledger, const spec::Recipe& recipe,
                                         v1::Assignment& assignment) {
  std::set<std::string> seen;
  return recipe.ResolvedParams([&](const std::string& id,
                                   const std::string& name) -> absl::StatusOr<spec::Json> {
    const auto producer = ledger.graph().FindJob(core::JobId::FromHex(id).value_or(core::JobId{}));
    const auto output = producer ? ledger.db.FindOutput(*producer, name) : std::nullopt;
    if (!output || output->removed) return absl::AbortedError("");
    if (output->path.empty()) return spec::Json::parse(output->json, nullptr, false);
    if (seen.insert(output->path).second) *assignment.add_consumed() = ToMessage(*output);
    return spec::Json(ledger.store.PathOf(output->path).native());
  });
}

// The worker checks and stages an image as it does any input.
void AddEnvironment(spec::Recipe& recipe, v1::Assignment& assignment) {
  const spec::RecipeEnvironment& environment = *recipe.environment;
  v1::EnvironmentCheck& check = *assignment.mutable_own_environment();
  check.set_type(environment.type);
  check.set_path(environment.path);
  check.set_digest(environment.digest);
  check.set_has_id(!environment.id.empty());
  check.mutable_binds()->Assign(environment.binds.begin(), environment.binds.end());
  if (environment.type != kImageType) return;
  recipe.inputs.insert(
      recipe.inputs.begin(),
      {.path = environment.path, .digest = environment.digest, .stamp = environment.stamp});
}

void AddInputs(const spec::Recipe& recipe, const spec::Settings& settings,
               v1::Assignment& assignment) {
  std::set<std::pair<std::string, bool>> seen;
  for (const spec::RecipeInput& input : recipe.inputs) {
    if (!seen.emplace(input.path, input.manifest).second) continue;
    v1::InputCheck& check = *assignment.add_inputs();
    check.set_path(input.path);
    check.set_digest(input.digest);
    check.set_stamp(input.stamp);
    check.set_manifest(input.manifest);
    if (settings.staged_inputs.empty()) continue;
    const std::string key = input.StagingKey();
    if (settings.stage || std::ranges::binary_search(settings.staged_inputs, key))
      check.set_staging_key(key);
  }
}

void AddOutputs(const spec::Recipe& recipe, v1::Assignment& assignment) {
  for (const spec::Output& output : spec::OutputsOf(*recipe.kind, recipe.params)) {
    if (output.form == spec::Output::Form::kParts) {
      assignment.add_parts(output.name);
      continue;
    }
    v1::ExpectedOutput& expected = *assignment.add_outputs();
    expected.set_name(output.name);
    expected.set_path(output.path);
  }
}

void AddInheritance(const Ledger& ledger, core::JobIndex job, v1::Assignment& assignment) {
  if (ledger.graph().job(job).outputs().empty()) return;
  for (const db::Output& output : ledger.db.Outputs(job)) {
    if (output.removed) continue;
    if (output.name == db::kResumeName) {
      assignment.set_resume_path(output.path);
    } else if (IsPart(output.name) || AttemptPaths::IsKept(output.path)) {
      *assignment.add_inherited() = ToMessage(output);
    }
  }
}

}  // namespace

absl::Status BuildAssignment(const Ledger& ledger, const core::Attempt& attempt, uint32_t node,
                             v1::Assignment& assignment) {
  const db::Attempt& record = attempt.record;
  CAIRN_ASSIGN_OR_RETURN(spec::Recipe recipe, ledger.RecipeOf(record.job));
  const spec::Kind& kind = *recipe.kind;
  if (!kind.length_param.empty()) recipe.params[kind.length_param] = record.length;
  CAIRN_ASSIGN_OR_RETURN(const spec::Json params, ResolveParams(ledger, recipe, assignment));
  assignment.set_params_json(params.dump(-1, ' ', false, spec::Json::error_handler_t::replace));
  assignment.set_name(DisplayName(ledger, record.job));
  assignment.set_kind(kind.name);
  assignment.set_program(kind.program);
  *assignment.mutable_needs() = ToMessage(ledger.graph().settings(record.settings));
  // Memory that the job never asked for is only set aside for it, and is no limit.
  if (ledger.graph().settings(ledger.graph().job(record.job).requested).memory_bytes == 0) {
    assignment.mutable_needs()->clear_memory_bytes();
  }
  assignment.set_stall_seconds(
      std::chrono::duration<double>(ledger.scheduler.StallLimitOf(record)).count());
  for (const std::string& gpu : record.places[node].gpus) assignment.add_gpus(gpu);
  assignment.set_node(node);
  assignment.set_ranks(recipe.ranks);
  assignment.set_master_address(attempt.master_address);
  assignment.set_master_port(attempt.master_port);
  assignment.set_ahead(attempt.ahead);
  assignment.set_versioned(recipe.version.has_value());
  if (const auto* environment = ledger.scheduler.EnvironmentOf(record.experiment);
      environment != nullptr && record.places[node].embedded) {
    assignment.mutable_environment()->Assign(environment->begin(), environment->end());
  }
  if (!recipe.code.empty()) assignment.set_code_path(Store::CodeFolder(recipe.code).native());
  if (recipe.environment != nullptr) AddEnvironment(recipe, assignment);
  AddInputs(recipe, ledger.graph().settings(record.settings), assignment);
  AddOutputs(recipe, assignment);
  AddInheritance(ledger, record.job, assignment);
  return absl::OkStatus();
}

}  // namespace cairn::server
