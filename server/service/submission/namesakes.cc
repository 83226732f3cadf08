#include "server/service/submission/namesakes.h"

#include "base/status.h"
#include "proto/spec/names.h"
#include "server/service/ledger/addresses.h"

namespace cairn::server {
namespace {

std::string FreeName(const core::Graph& graph, const std::string& name, const fs::path& origin) {
  std::string stem = absl::StrCat(name, "@", origin.parent_path().filename().native());
  if (origin.empty() || !spec::CheckExperimentName(stem).ok()) stem = name + "@earlier";
  std::string free = stem;
  for (int number = 2; graph.FindExperiment(free); ++number) free = absl::StrCat(stem, "-", number);
  return free;
}

bool SharesAJob(const core::Graph& graph, core::ExperimentIndex earlier, const Intake& intake) {
  return std::ranges::any_of(intake.standings, [&](const Standing& standing) {
    return standing.known && std::ranges::count(graph.job(*standing.known).names, earlier,
                                                &core::NameRef::experiment) > 0;
  });
}

}  // namespace

absl::StatusOr<std::optional<Namesake>> FindNamesake(Engine& engine, const Intake& intake) {
  using core::State;
  const std::string& name = intake.experiment.name;
  const fs::path folder = fs::path(intake.origin).parent_path();
  std::optional<Namesake> namesake;
  if (folder.empty()) return namesake;
  bool is_at_work = false;
  CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) {
    const core::Graph& graph = ledger.graph();
    const std::optional<core::ExperimentIndex> index = graph.FindExperiment(name);
    if (!index) return absl::OkStatus();
    const core::Experiment& earlier = graph.experiments()[*index];
    const std::string& origin = earlier.record.origin;
    // If the earlier one has no origin, it is taken for another project's when it has finished jobs
    // and shares no job with this one.
    if (origin.empty() ? earlier.counts[State::kDone] == 0 || SharesAJob(graph, *index, intake)
                       : fs::path(origin).parent_path() == folder) {
      return absl::OkStatus();
    }
    namesake = {FreeName(graph, name, origin), origin};
    is_at_work = !origin.empty() && !earlier.asleep && earlier.counts[State::kRunning] > 0;
    return absl::OkStatus();
  }));
  if (!namesake || namesake->origin.empty()) return namesake;
  // If the earlier file is gone, the project has only been moved here.
  std::error_code error;
  if (!fs::exists(namesake->origin, error) && !error) return std::nullopt;
  if (fs::equivalent(fs::path(namesake->origin).parent_path(), folder, error)) return std::nullopt;
  if (!is_at_work) return namesake;
  // Whoever watches it by its name would be shown the other project's jobs.
  return Invalid("the experiment '", name, "' of ", namesake->origin,
                 " is running in this workspace; give this one another `name`, or cancel that one");
}

std::optional<core::ExperimentIndex> FindKept(const core::Graph& graph, const std::string& name,
                                              const std::string& origin) {
  for (const core::ExperimentIndex index : LiveExperiments(graph)) {
    const db::Experiment& record = graph.experiments()[index].record;
    if (!origin.empty() && record.origin == origin && record.name.starts_with(name + "@") &&
        record.request_id.empty()) {
      return index;
    }
  }
  return std::nullopt;
}

std::string DescribeNamesake(const std::string& name, const Namesake& namesake) {
  return absl::StrCat("the earlier '", name, "'", namesake.origin.empty() ? "" : " of ",
                      namesake.origin, " is kept as '", namesake.kept_as,
                      "'; `cairn forget` drops it");
}

}  // namespace cairn::server
