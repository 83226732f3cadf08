// The verbs that change what runs: retry, rerun, cancel, hold, release, forget, accept and drain.
#include <thread>

#include "base/status.h"
#include "base/text.h"
#include "server/service/calls/accept.h"
#include "server/service/calls/calls.h"
#include "server/service/engine/engine.h"
#include "server/service/ledger/summaries.h"
#include "server/service/submission/wanted_epochs.h"

namespace cairn::server {
namespace {

using namespace std::chrono_literals;

constexpr int kMostShown = 100;

// A target may be the name both of an experiment and of a job or sweep. It is then taken for the
// job, since that loses less work if the user meant the other.
Targets PreferJobs(const Ledger& ledger, Targets targets, v1::SteerResponse& response) {
  for (std::string& target : targets) {
    if (!ledger.graph().FindExperiment(target)) continue;
    std::vector<std::string> homes = {target};  // The experiment of that name is searched first.
    for (const core::ExperimentIndex experiment : LiveExperiments(ledger.graph())) {
      homes.push_back(ledger.graph().experiments()[experiment].record.name);
    }
    for (const std::string& home : homes) {
      Targets inner;
      inner.Add(absl::StrCat(home, "/", target));
      const absl::StatusOr<Selection> found = Select(ledger, inner);
      if (!found.ok() || found->jobs.empty() || !found->jobs[0].name) continue;
      response.add_notes(
          absl::StrCat("'", target, "' was taken for the job; the experiment is '", target, "/'"));
      target = inner[0];
      break;
    }
  }
  return targets;
}

absl::StatusOr<std::vector<core::Target>> Act(Ledger& ledger, v1::Action action,
                                              const Selection& selection) {
  std::vector<core::Target> targets;
  selection.ForEach(ledger.graph(), [&](const Named& named) {
    // A retired name asks for nothing, so it cannot cancel a job that other names still ask for.
    if (!named.name && !named.by_id && !ledger.graph().job(named.job).names.empty() &&
        action == v1::ACTION_CANCEL) {
      return;
    }
    targets.push_back({named.job, named.by_id ? std::nullopt : named.name});
  });
  core::Scheduler& scheduler = ledger.scheduler;
  switch (action) {
    case v1::ACTION_RETRY:
      return scheduler.Retry(targets);
    case v1::ACTION_RERUN:
    case v1::ACTION_RERUN_ALONE:
      return scheduler.Rerun(targets, /*with_followers=*/action == v1::ACTION_RERUN);
    case v1::ACTION_CANCEL:
      return scheduler.Cancel(targets);
    case v1::ACTION_HOLD:
    case v1::ACTION_RELEASE:
      return scheduler.Hold(targets, /*held=*/action == v1::ACTION_HOLD);
    case v1::ACTION_FORGET:
      if (!selection.jobs.empty())
        return Invalid("only whole experiments can be forgotten; name one");
      for (const core::ExperimentIndex experiment : selection.experiments)
        scheduler.Forget(experiment);
      for (core::Target& target : targets) target.name.reset();
      for (const auto& [job, attempt] : scheduler.attempts()) {
        if (attempt.stopping && ledger.graph().job(job).names.empty() &&
            std::ranges::count(targets, job, &core::Target::job) == 0)
          targets.push_back({job});
      }
      return targets;
    default:
      return Invalid("this server does not know that action; use a client of its version");
  }
}

void Describe(const Ledger& ledger, v1::Action action, const std::vector<core::Target>& affected,
              v1::SteerResponse& response) {
  const core::Graph& graph = ledger.graph();
  const Summarizer summarize(ledger);
  response.set_affected_count(affected.size());
  if (action == v1::ACTION_FORGET) return;
  for (const core::Target& target : affected) {
    if (response.affected_size() == kMostShown) break;
    const Named named = target.name ? Named::Of(graph, *target.name) : Named::Of(graph, target.job);
    const std::string& name = (*response.add_affected() = summarize(named)).name();
    const auto attempt = ledger.scheduler.attempts().find(target.job);
    if (attempt == ledger.scheduler.attempts().end() || attempt->second.stopping) continue;
    if (action == v1::ACTION_CANCEL) {
      response.add_notes(absl::StrCat(name, " goes on running, as another name still asks for it"));
    } else if (action == v1::ACTION_HOLD) {
      response.add_notes(
          absl::StrCat(name, " is running: this attempt goes on, and no other starts"));
    }
  }
}

// Whoever cancels expects the processes to be gone when the command returns.
void AwaitStops(Engine& engine, const std::vector<core::Target>& affected) {
  bool stopping = true;
  const auto look = [&](Ledger& ledger) {
    stopping = std::ranges::any_of(affected, [&](const core::Target& target) {
      const auto attempt = ledger.scheduler.attempts().find(target.job);
      return attempt != ledger.scheduler.attempts().end() && attempt->second.stopping &&
             std::ranges::any_of(attempt->second.nodes, [&](const core::Attempt::Node& node) {
               return !node.ended && ledger.scheduler.cluster().worker(node.worker).connected;
             });
    });
    return absl::OkStatus();
  };
  for (int tries = 0; tries < 250 && engine.Read(look).ok() && stopping; ++tries) {
    std::this_thread::sleep_for(20ms);
  }
}

absl::Status Accept(Engine& engine, const Targets& given, v1::SteerResponse& response) {
  Targets targets;
  CAIRN_RETURN_IF_ERROR(engine.Read([&](Ledger& ledger) {
    targets = PreferJobs(ledger, given, response);
    return absl::OkStatus();
  }));
  CAIRN_ASSIGN_OR_RETURN(std::vector<core::Acceptance> acceptances,
                         PrepareAcceptances(engine, targets, response));
  std::vector<core::Target> affected;
  CAIRN_RETURN_IF_ERROR(engine.Write([&](Ledger& ledger) {
    affected = ledger.scheduler.Accept(std::move(acceptances));
    Describe(ledger, v1::ACTION_ACCEPT, affected, response);
    return absl::OkStatus();
  }));
  CAIRN_RETURN_IF_ERROR(FinishAcceptances(engine, targets, affected, response));
  engine.derived_files().Flush();
  return absl::OkStatus();
}

}  // namespace

absl::Status Steer(Engine& engine, const v1::SteerRequest& request, v1::SteerResponse& response) {
  const v1::Action action = request.action();
  if (request.targets().empty() && action != v1::ACTION_RETRY && action != v1::ACTION_RELEASE) {
    return Invalid("name a job or an experiment");
  }
  if (action == v1::ACTION_ACCEPT) return Accept(engine, request.targets(), response);
  std::vector<core::Target> affected;
  std::vector<std::string> forgotten;
  CAIRN_RETURN_IF_ERROR(engine.Write([&](Ledger& ledger) -> absl::Status {
    const bool loses_work = action == v1::ACTION_RERUN || action == v1::ACTION_RERUN_ALONE ||
                            action == v1::ACTION_CANCEL;
    CAIRN_ASSIGN_OR_RETURN(
        const Selection selection,
        Select(ledger,
               loses_work ? PreferJobs(ledger, request.targets(), response) : request.targets()));
    CAIRN_ASSIGN_OR_RETURN(affected, Act(ledger, action, selection));
    Describe(ledger, action, affected, response);
    if (affected.empty() && !selection.jobs.empty() && loses_work && action != v1::ACTION_CANCEL) {
      response.add_notes("no experiment has that job any more; submit it again first");
    }
    for (const core::ExperimentIndex experiment : selection.experiments) {
      if (action == v1::ACTION_FORGET)
        forgotten.push_back(ledger.graph().experiments()[experiment].record.name);
    }
    return absl::OkStatus();
  }));
  for (const std::string& experiment : forgotten) engine.derived_files().RemoveResults(experiment);
  engine.derived_files().Flush();
  AwaitStops(engine, affected);
  WithdrawUnwantedEpochs(engine);
  return absl::OkStatus();
}

absl::Status DrainWorker(Engine& engine, const v1::DrainWorkerRequest& request,
                         v1::DrainWorkerResponse& response) {
  return engine.Write([&](Ledger& ledger) {
    std::vector<std::string> names;
    for (const auto& [id, worker] : ledger.scheduler.cluster().workers()) {
      names.push_back(worker.offer.name);
      if (worker.offer.name != request.name()) continue;
      if (!worker.connected) {
        return absl::FailedPreconditionError(
            absl::StrCat("worker ", request.name(), " is away; try again once it is back"));
      }
      ledger.scheduler.Drain(id);
      response.set_running_jobs(worker.jobs.size());
      return absl::OkStatus();
    }
    return absl::NotFoundError(absl::StrCat("there is no worker '", request.name(), "'; ",
                                            Suggest(request.name(), names)));
  });
}

}  // namespace cairn::server
