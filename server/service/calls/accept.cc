#include "server/service/calls/accept.h"

#include "base/status.h"
#include "server/service/calls/find_edits.h"
#include "server/service/engine/engine.h"
#include "server/service/ledger/summaries.h"
#include "server/service/submission/notes.h"
#include "server/service/submission/outdated.h"

namespace cairn::server {
namespace {

// A job that `cairn accept` may act on, with what is needed of it off the engine's thread.
struct Acceptable {
  core::Acceptance acceptance;
  std::string id;
  std::string name;
  bool is_being_redone = false;
  uint32_t discarded_through = 0;
  // The job has already published or saved something anew, and the user named only its experiment.
  // Going back to the earlier result could then throw days of work away, so it is not done.
  bool is_spared = false;
  std::optional<View> view;
};

// The selected jobs, and those that were discarded for following them. Producers come first.
std::map<core::JobIndex, Acceptable> FindAcceptable(const Ledger& ledger,
                                                    const Selection& selection) {
  const core::Graph& graph = ledger.graph();
  std::map<core::JobIndex, Acceptable> found;
  const auto add = [&](core::JobIndex index, bool is_named) {
    const core::Job& job = graph.job(index);
    const bool is_being_redone = job.history().superseded && job.history().finished.empty();
    if ((!is_named && !job.history().superseded) || found.contains(index)) return;
    found[index] = {{.target = {index}, .is_named = is_named},
                    job.id.ToHex(),
                    ShortName(ledger, index),
                    is_being_redone,
                    job.history().discarded_through,
                    /*is_spared=*/is_named && !job.outputs().empty()};
    if (is_named) found[index].acceptance.sources = graph.sources(job.history().sources);
  };
  selection.ForEach(graph, [&](const Named& named) {
    add(named.job, /*is_named=*/true);
    if (named.name && graph.job(named.job).history().sources != 0)
      found[named.job].view = ViewOf(graph, named.job, named.name->experiment);
  });
  for (const Named& named : selection.jobs) found[named.job].is_spared = false;
  // A consumer has a higher number than its producers, so this loop comes to it too.
  for (const auto& [index, acceptable] : found) {
    for (const core::Job::Consumer& consumer : graph.job(index).consumers) {
      add(consumer.job, /*is_named=*/false);
    }
  }
  return found;
}

}  // namespace

absl::StatusOr<std::vector<core::Acceptance>> PrepareAcceptances(Engine& engine,
                                                                 const Targets& targets,
                                                                 v1::SteerResponse& response) {
  std::map<core::JobIndex, Acceptable> found;
  CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) -> absl::Status {
    CAIRN_ASSIGN_OR_RETURN(const Selection selection, Select(ledger, targets));
    found = FindAcceptable(ledger, selection);
    return absl::OkStatus();
  }));
  Notes notes(*response.mutable_notes());
  SourceChecker checker(engine.store());
  std::vector<core::Acceptance> acceptances;
  for (auto& [index, acceptable] : found) {
    core::Acceptance& acceptance = acceptable.acceptance;
    // If a second edit has made the redoing stale too, the user means to accept that one, and the
    // earlier result does not come back.
    const bool goes_back = acceptable.is_being_redone && !checker.FindEdit(acceptance.sources);
    if (goes_back && acceptable.is_spared) {
      notes.Add(acceptable.name,
                " is well into being redone; name it to get its earlier result back");
    } else if (goes_back) {
      acceptance.superseded =
          ReadSuperseded(engine.store(), acceptable.id, acceptable.discarded_through);
      if (acceptance.superseded) {
        acceptance.sources = acceptance.superseded->sources;
      } else if (acceptance.is_named) {
        notes.Add("the earlier result of ", acceptable.name, " is no longer in the store");
      }
    }
    acceptance.sources = checker.Accept(std::move(acceptance.sources), acceptable.view);
    acceptances.push_back(std::move(acceptance));
  }
  return acceptances;
}

absl::Status FinishAcceptances(Engine& engine, const Targets& targets,
                               const std::vector<core::Target>& affected,
                               v1::SteerResponse& response) {
  const Edits edits = FindEdits(engine, targets);
  return engine.Read([&](Ledger& ledger) -> absl::Status {
    std::vector<core::JobIndex> jobs;
    jobs.reserve(affected.size());
    for (const core::Target& target : affected) jobs.push_back(target.job);
    engine.derived_files().Update(ledger, jobs);
    CAIRN_ASSIGN_OR_RETURN(const Selection selection, Select(ledger, targets));
    const Summarizer summarize(ledger, edits);
    Notes notes(*response.mutable_notes());
    selection.ForEach(ledger.graph(), [&](const Named& named) {
      if (!summarize.IsStale(named.job)) return;
      notes.Add(ShortName(ledger, named.job),
                " is still stale: ", summarize.WhyStale(named.job).front(), "; accept that too");
    });
    return absl::OkStatus();
  });
}

}  // namespace cairn::server
