// The calls about whole experiments: their list, their tables, and their graphs with each sweep
// folded into one node.
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "base/curves.h"
#include "base/status.h"
#include "proto/spec/kinds/kinds.h"
#include "proto/spec/names.h"
#include "server/report/table.h"
#include "server/service/calls/calls.h"
#include "server/service/calls/find_edits.h"
#include "server/service/engine/engine.h"
#include "server/service/ledger/older_results.h"
#include "server/service/ledger/summaries.h"

namespace cairn::server {
namespace {

constexpr size_t kMostCurvesInTable = 200;

std::string_view SweepOf(std::string_view name) { return name.substr(0, name.find('[')); }

bool DeclaresValues(const Ledger& ledger, core::JobIndex job) {
  const absl::StatusOr<spec::Recipe> recipe = ledger.RecipeOf(job);
  return recipe.ok() && std::ranges::count(spec::OutputsOf(*recipe->kind, recipe->params),
                                           spec::Output::Form::kValue, &spec::Output::form) > 0;
}

v1::GraphNode DescribeNode(const Ledger& ledger, const db::JobName& first) {
  v1::GraphNode node;
  node.set_name(SweepOf(first.text));
  node.set_kind(ledger.graph().text(ledger.graph().job(first.job).kind));
  node.set_has_values(DeclaresValues(ledger, first.job));
  const spec::FullName name = spec::FullName::Parse(first.text).value_or(spec::FullName());
  for (const auto& [axis, value] : name.labels) node.add_axes(axis);
  return node;
}

void Fold(const Ledger& ledger, core::ExperimentIndex index, v1::GetGraphResponse& folded) {
  const core::Graph& graph = ledger.graph();
  const core::Experiment& experiment = graph.experiments()[index];
  absl::flat_hash_map<std::string_view, uint32_t> node_by_name;
  std::vector<uint32_t> node_of;  // By name.
  std::vector<core::StateCounts> counts;
  for (const db::JobName& name : experiment.names) {
    const auto [place, added] = node_by_name.try_emplace(SweepOf(name.text), counts.size());
    if (added) {
      *folded.add_nodes() = DescribeNode(ledger, name);
      counts.emplace_back();
    }
    ++counts[place->second][experiment.states[node_of.size()]];
    node_of.push_back(place->second);
  }
  absl::flat_hash_set<std::pair<uint32_t, uint32_t>> edges;
  for (size_t position = 0; position < node_of.size(); ++position) {
    const uint32_t to = node_of[position];
    for (const core::Use& use : graph.job(experiment.names[position].job).uses) {
      const auto& names = graph.job(use.producer).names;
      const auto* name = std::ranges::find(names, index, &core::NameRef::experiment);
      if (name == names.end()) continue;
      const uint32_t from = node_of[name->position];
      if (from != to && edges.emplace(from, to).second) folded.mutable_nodes(to)->add_needs(from);
    }
  }
  for (size_t node = 0; node < counts.size(); ++node) {
    AddCounts(counts[node], *folded.mutable_nodes(node)->mutable_counts());
  }
}

// A run that was extended under another name has points past this name's length.
void SetLatestPoints(const Ledger& ledger, const Named& named, v1::JobSummary& summary) {
  summary.clear_latest();
  if (ledger.graph().job(named.job).history().starts == 0) return;
  const auto is_past = [&](const db::Point& point) {
    return named.length > 0 && point.step > named.length;
  };
  std::vector<db::Point> points = ledger.db.LatestPoints(named.job, kMostCurvesInTable);
  if (std::ranges::any_of(points, is_past)) {
    points = ledger.db.Points(named.job);
    std::erase_if(points, [&](const db::Point& point) {
      return is_past(point) || point.curve.starts_with(kUpdateCurves);
    });
  }
  for (size_t i = 0; i < points.size(); ++i) {
    const bool is_last = i + 1 == points.size() || points[i + 1].curve != points[i].curve;
    if (is_last) *summary.add_latest() = ToMessage(points[i]);
  }
}

std::vector<report::TableJob> JobsForTable(const Ledger& ledger, const Selection& selection,
                                           const Edits& edits) {
  const Summarizer summarize(ledger, edits);
  absl::flat_hash_map<std::pair<std::string, std::string>, bool> declares;  // By sweep.
  std::vector<report::TableJob> jobs;
  selection.ForEach(ledger.graph(), [&](const Named& named) {
    report::TableJob& job = jobs.emplace_back(summarize(named));
    AddValues(ledger, named, job.summary);
    SetLatestPoints(ledger, named, job.summary);
    const auto [known, added] = declares.try_emplace(
        std::pair(job.summary.experiment(), std::string(SweepOf(job.summary.name()))));
    if (added || !named.name) known->second = DeclaresValues(ledger, named.job);
    job.will_have_values = known->second;
    job.chosen =
        !named.name || !std::ranges::binary_search(selection.experiments, named.name->experiment);
  });
  return jobs;
}

}  // namespace

absl::Status ListExperiments(Engine& engine, const v1::ListExperimentsRequest&,
                             v1::ListExperimentsResponse& response) {
  return engine.Read([&](Ledger& ledger) {
    for (const core::ExperimentIndex index : LiveExperiments(ledger.graph())) {
      const core::Experiment& experiment = ledger.graph().experiments()[index];
      v1::ExperimentSummary& summary = *response.add_experiments();
      summary.set_name(experiment.record.name);
      AddCounts(experiment.counts, *summary.mutable_counts());
    }
    response.set_alarm(ledger.alarm);
    return absl::OkStatus();
  });
}

absl::Status GetGraph(Engine& engine, const v1::GetGraphRequest& request,
                      v1::GetGraphResponse& response) {
  return engine.Read([&](Ledger& ledger) -> absl::Status {
    CAIRN_ASSIGN_OR_RETURN(const core::ExperimentIndex index,
                           FindExperiment(ledger.graph(), request.experiment()));
    Fold(ledger, index, response);
    return absl::OkStatus();
  });
}

absl::Status GetTable(Engine& engine, const v1::GetTableRequest& request,
                      v1::GetTableResponse& response) {
  const Edits edits = FindEdits(engine, request.targets());
  std::vector<report::TableJob> jobs;
  CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) -> absl::Status {
    CAIRN_ASSIGN_OR_RETURN(const Selection selection, Select(ledger, request.targets()));
    CAIRN_RETURN_IF_ERROR(CheckNoneIsOlder(ledger, selection, request));
    jobs = JobsForTable(ledger, selection, edits);
    return absl::OkStatus();
  }));
  CAIRN_ASSIGN_OR_RETURN(response, report::MakeTable(request, jobs));
  return absl::OkStatus();
}

}  // namespace cairn::server
