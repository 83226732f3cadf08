#include "server/service/calls/find_edits.h"

#include <set>

namespace cairn::server {
namespace {

// The files that some jobs ran, and the other copies of their project in which to look at them too.
struct SourceList {
  db::Sources sources;
  std::set<View> views;
};
using SourceLists = std::map<db::SourcesIndex, SourceList>;

SourceLists SourcesBehind(const core::Graph& graph, const Selection& selection) {
  std::vector<bool> seen(graph.job_count());
  std::vector<core::JobIndex> pending;
  const auto visit = [&](core::JobIndex job) {
    if (!seen[job]) pending.push_back(job);
    seen[job] = true;
  };
  std::set<core::ExperimentIndex> experiments;
  selection.ForEach(graph, [&](const Named& named) {
    visit(named.job);
    if (named.name) experiments.insert(named.name->experiment);
  });
  SourceLists lists;
  while (!pending.empty()) {
    const core::JobIndex job_index = pending.back();
    const core::Job& job = graph.job(job_index);
    pending.pop_back();
    if (const db::SourcesIndex index = job.history().sources; index != 0) {
      const auto [list, is_new] = lists.try_emplace(index);
      if (is_new) list->second.sources = graph.sources(index);
      std::set<core::ExperimentIndex> owners;
      for (const core::NameRef ref : job.names) owners.insert(ref.experiment);
      for (const core::ExperimentIndex owner : owners) {
        if (owners.size() == 1 || !experiments.contains(owner)) continue;
        if (const auto view = ViewOf(graph, job_index, owner)) list->second.views.insert(*view);
      }
    }
    for (const core::Use& use : job.uses) visit(use.producer);
  }
  return lists;
}

Edits FindEditsBehind(Engine& engine, absl::FunctionRef<Selection(const Ledger&)> select) {
  SourceLists lists;
  const auto gather = [&](Ledger& ledger) {
    if (ledger.graph().has_sources()) lists = SourcesBehind(ledger.graph(), select(ledger));
    return absl::OkStatus();
  };
  engine.Read(gather).IgnoreError();  // The caller's own read fails in the same way.
  SourceChecker checker(engine.store());
  Edits edits;
  for (const auto& [index, list] : lists) {
    std::optional<Edit> edit = checker.FindEdit(list.sources);
    for (const View& view : list.views) {
      if (edit) break;
      db::Sources moved = list.sources;
      Relocate(list.sources, view.from, view.to, moved);
      edit = checker.FindDifference(moved);
    }
    if (edit) edits[index] = *std::move(edit);
  }
  return edits;
}

}  // namespace

Edits FindEdits(Engine& engine, const Targets& targets) {
  return FindEditsBehind(
      engine, [&](const Ledger& ledger) { return Select(ledger, targets).value_or(Selection()); });
}

Edits FindEdits(Engine& engine, const std::vector<std::string>& jobs) {
  return FindEditsBehind(engine, [&](const Ledger& ledger) {
    Selection selection;
    for (const std::string& address : jobs) {
      if (const auto named = FindJob(ledger, address); named.ok()) selection.jobs.push_back(*named);
    }
    return selection;
  });
}

}  // namespace cairn::server
