#include "client/cli/slurm/scale.h"

#include <spdlog/spdlog.h>

#include <cmath>
#include <map>
#include <set>

#include "base/status.h"
#include "client/cli/console/terminal.h"
#include "client/cli/session/flags.h"
#include "client/cli/session/session.h"
#include "deploy/slurm/scaler.h"
#include "proto/workspace/endpoint.h"
#include "proto/workspace/lock.h"

namespace cairn::cli {
namespace {

using slurm::Scaler;

// Says a lasting problem once.
class Complaint {
 public:
  bool Passes(const absl::Status& status, std::string_view consequence) {
    if (std::exchange(last_, status) != status && !status.ok() && !absl::IsCancelled(status)) {
      spdlog::warn("{}; {}", status.message(), consequence);
    }
    return status.ok();
  }

 private:
  absl::Status last_;
};

absl::Status CheckReach(const Workspace& workspace) {
  const absl::StatusOr<Endpoint> endpoint = ReadEndpoint(workspace);
  if (!endpoint.ok() || !IsLoopback(endpoint->address)) return absl::OkStatus();
  return absl::FailedPreconditionError("the server listens on loopback only");
}

// Adds one cluster's queue to `view`.
absl::Status LookAtQueue(const slurm::Commands& commands, const slurm::Origin& origin,
                         const std::string& cluster, Scaler::View& view) {
  CAIRN_ASSIGN_OR_RETURN(const std::vector<slurm::QueueEntry> queue,
                         commands.List(origin.name_prefix, cluster));
  view.queue.insert(view.queue.end(), queue.begin(), queue.end());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Scaling>> Scaling::Create(const Arguments& arguments) {
  CAIRN_ASSIGN_OR_RETURN(const double seconds, SecondsOf("--interval", arguments.scale.interval));
  if (seconds < 0.1 || seconds > 3600) return Invalid("--interval must be from 0.1s to 1h");
  const Workspace workspace = Workspace::Locate();
  CAIRN_ASSIGN_OR_RETURN(site::Site site, site::ReadSite(workspace));
  const std::chrono::milliseconds interval(std::llround(seconds * 1000));
  return std::unique_ptr<Scaling>(new Scaling(workspace, std::move(site), interval));
}

absl::Status Scaling::DryRun() const {
  if (!IsInUse(workspace_)) return NoWorkspace(workspace_);
  CAIRN_ASSIGN_OR_RETURN(const slurm::Origin origin, slurm::OriginOf(workspace_));
  const slurm::Commands commands(stopping_);
  Scaler scaler(origin, commands, {}, nullptr);
  Scaler::View view = {.pools = site_.pools};
  bool slurm_answers = true;
  for (const std::string& cluster : scaler.Clusters(view.pools)) {
    const absl::Status listed = LookAtQueue(commands, origin, cluster, view);
    if (!listed.ok()) Warn(absl::StrCat(listed.message(), "; taking the queue to be empty"));
    slurm_answers = slurm_answers && listed.ok();
  }
  CAIRN_ASSIGN_OR_RETURN(view.server, Session().client().GetDemand());
  const slurm::Sizing sizing = scaler.Foresee(view);
  for (const std::string& why : sizing.impossible) Warn(why);
  if (sizing.requests.empty()) Warn("nothing would be submitted now");
  // Each size once. Standard output has only scripts, so that one can be given to sbatch.
  std::set<slurm::Shape> shown;
  slurm::Submitter submitter(origin, commands);
  for (const auto& [shape, example, smaller] : sizing.requests) {
    if (!shown.insert(shape).second) continue;
    Warn(absl::StrCat("would submit ",
                      std::ranges::count(sizing.requests, shape, &slurm::Request::shape), " x ",
                      shape.Describe(), ", for ", example));
    const site::Pool& pool = *slurm::FindPool(view.pools, shape.pool);
    const slurm::Batch batch = slurm::WorkersBatch(origin, pool, shape);
    if (slurm_answers) submitter.FindOtherMemoryOption(pool, batch);
    Write(submitter.Script(pool, batch));
    CAIRN_RETURN_IF_ERROR(Flush());
  }
  return absl::OkStatus();
}

void Scaling::Stop() {
  stopping_ = true;
  client_.Cancel();
  stop_.Make();
}

absl::Status Scaling::Run(bool awaits_other) {
  CAIRN_RETURN_IF_ERROR(workspace_.Create());
  absl::Status taken = absl::AlreadyExistsError(
      absl::StrCat("a scaler is already running for ", workspace_.root().native()));
  for (Complaint of_other; !stopping_; stop_.AwaitAtMost(interval_)) {
    const auto lock = WorkspaceLock::Take(workspace_, Role::kScaler, /*wait=*/false);
    if (lock.ok()) return Loop();
    if (!absl::IsAlreadyExists(lock.status())) return lock.status();
    if (!awaits_other) return taken;
    of_other.Passes(taken, "this one takes over once that has ended");
  }
  return absl::OkStatus();
}

absl::Status Scaling::Loop() {
  CAIRN_ASSIGN_OR_RETURN(const slurm::Origin origin, slurm::OriginOf(workspace_));
  const slurm::Commands commands(stopping_);
  Scaler scaler(origin, commands, interval_,
                [&](const std::string& worker) { return client_.DrainWorker(worker).status(); });
  spdlog::info("scaling {} with Slurm jobs named {}*", workspace_.root().native(),
               origin.name_prefix);
  Complaint of_site, of_server, of_reach;
  std::map<std::string, Complaint> of_cluster;
  for (; !stopping_; stop_.AwaitAtMost(interval_)) {
    if (absl::StatusOr<site::Site> edited = site::ReadSite(workspace_);
        of_site.Passes(edited.status(), "keeping the earlier settings")) {
      site_ = *std::move(edited);
    }
    Scaler::View view = {.pools = site_.pools};
    for (const std::string& cluster : scaler.Clusters(view.pools)) {
      const absl::Status listed = LookAtQueue(commands, origin, cluster, view);
      if (absl::IsNotFound(listed)) return absl::FailedPreconditionError(listed.message());
      const std::string who = cluster.empty() ? "Slurm" : "the cluster " + cluster;
      if (stopping_ || !of_cluster[cluster].Passes(listed, "waiting for " + who)) {
        view.silent_clusters.insert(cluster);
      }
    }
    absl::StatusOr<v1::GetDemandResponse> server = client_.GetDemand();
    if (stopping_ || !of_server.Passes(server.status(), "waiting for the server")) continue;
    of_reach.Passes(CheckReach(workspace_), "for other nodes, restart it with `--listen 0.0.0.0`");
    view.server = *std::move(server);
    view.now = Scaler::Clock::now();
    if (const absl::Status round = scaler.Round(view); !round.ok()) {
      return absl::FailedPreconditionError(round.message());
    }
  }
  spdlog::info("stopped scaling; allocations stay until their workers are idle");
  return absl::OkStatus();
}

}  // namespace cairn::cli
