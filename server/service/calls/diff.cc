// `cairn diff`: how two jobs differ in their recipes, their settings and the software they ran in.
#include "base/status.h"
#include "base/units.h"
#include "server/service/calls/calls.h"
#include "server/service/calls/find_edits.h"
#include "server/service/engine/engine.h"
#include "server/service/ledger/software.h"
#include "server/service/ledger/summaries.h"

namespace cairn::server {
namespace {

bool CountsEnvironmentsContent(const spec::Recipe& recipe) {
  return recipe.environment != nullptr && recipe.environment->id.empty();
}

// Settings are named, and their values written, as in an experiment file.
void AddSettingDifferences(const spec::Settings& a, const spec::Settings& b,
                           v1::DiffResponse& response) {
  const auto compare = [&](const char* field, const auto& first, const auto& second, auto show) {
    if (first == second) return;
    v1::Difference& difference = *response.add_differences();
    difference.set_field(field);
    difference.set_first(show(first));
    difference.set_second(show(second));
  };
  const auto plain = [](const auto& value) { return spec::Json(value).dump(); };
  const auto size = [&](int64_t bytes) { return bytes == 0 ? "0" : plain(FormatBytes(bytes)); };
  const auto time = [&](int64_t ms) {
    return ms == 0 ? "0" : plain(FormatSeconds(static_cast<double>(ms) / 1000));
  };
  const auto cards = [](const std::pair<uint32_t, uint32_t>& count_and_share) {
    const auto [count, share] = count_and_share;
    return absl::StrCat(static_cast<double>(count) * share / spec::Settings::kWholeGpu);
  };
  compare("needs.cpu", a.cpu, b.cpu, plain);
  compare("needs.gpu", std::pair(a.gpu, a.gpu_share), std::pair(b.gpu, b.gpu_share), cards);
  compare("needs.gpu_mem", a.gpu_memory_bytes, b.gpu_memory_bytes, size);
  compare("needs.labels", a.labels, b.labels, plain);
  compare("needs.mem", a.memory_bytes, b.memory_bytes, size);
  compare("needs.min_time", a.min_time_ms, b.min_time_ms, time);
  compare("needs.nodes", a.nodes, b.nodes, plain);
  compare("priority", a.priority, b.priority, plain);
  compare("retries", a.retries, b.retries, plain);
  compare("needs.silence", a.silence_ms, b.silence_ms, time);
  compare("needs.stage", a.stage, b.stage, plain);
  // Which inputs those are follows from the recipe, as `checkpoints` does from the kind.
  compare("needs.staged_inputs", a.staged_inputs.size(), b.staged_inputs.size(), plain);
  compare("needs.time", a.time_ms, b.time_ms, time);
}

}  // namespace

absl::Status Diff(Engine& engine, const v1::DiffRequest& request, v1::DiffResponse& response) {
  const Edits edits = FindEdits(engine, std::vector{request.first(), request.second()});
  LatestSoftware first_software;
  LatestSoftware second_software;
  bool first_counts = false;
  bool second_counts = false;
  CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) -> absl::Status {
    CAIRN_ASSIGN_OR_RETURN(const Named first, FindJob(ledger, request.first()));
    CAIRN_ASSIGN_OR_RETURN(const Named second, FindJob(ledger, request.second()));
    CAIRN_ASSIGN_OR_RETURN(const spec::Recipe first_recipe, RecipeAsNamed(ledger, first));
    CAIRN_ASSIGN_OR_RETURN(const spec::Recipe second_recipe, RecipeAsNamed(ledger, second));
    const Summarizer summarize(ledger, edits);
    *response.mutable_first() = summarize(first);
    *response.mutable_second() = summarize(second);
    const auto namer = [&](const std::string& id) { return NameForId(ledger, id); };
    for (const spec::FieldDifference& field : Compare(first_recipe, second_recipe, namer)) {
      v1::Difference& difference = *response.add_differences();
      difference.set_field(field.field);
      difference.set_first(field.first.json);
      difference.set_second(field.second.json);
      difference.set_hashed(field.hashed);
    }
    const core::Graph& graph = ledger.graph();
    if (first.name && second.name) {
      AddSettingDifferences(graph.settings(graph.name(*first.name).settings),
                            graph.settings(graph.name(*second.name).settings), response);
    }
    first_software.Look(ledger, first.job);
    second_software.Look(ledger, second.job);
    first_counts = CountsEnvironmentsContent(first_recipe);
    second_counts = CountsEnvironmentsContent(second_recipe);
    return absl::OkStatus();
  }));
  AddSoftwareDifferences({first_software.Get(engine.store()), first_counts},
                         {second_software.Get(engine.store()), second_counts}, response);
  return absl::OkStatus();
}

}  // namespace cairn::server
