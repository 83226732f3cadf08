// scale slurm.
#include <spdlog/spdlog.h>

#include "base/display.h"
#include "base/status.h"
#include "base/units.h"
#include "client/cli/flags.h"
#include "client/cli/session.h"
#include "client/cli/signals.h"
#include "client/cli/stop_request.h"
#include "client/cli/terminal.h"
#include "client/cli/verbs.h"
#include "deploy/slurm/scaler.h"
#include "proto/workspace/endpoint.h"
#include "proto/workspace/lock.h"

namespace cairn::cli {
namespace {

using slurm::Scaler;

absl::Status DryRun(const Workspace& workspace, const site::Site& site) {
  if (!IsInUse(workspace)) return NoWorkspace(workspace);
  CAIRN_ASSIGN_OR_RETURN(const slurm::Origin origin, slurm::OriginOf(workspace));
  const std::atomic<bool> stopping = false;
  const slurm::Commands commands(stopping);
  const auto queue = commands.List(origin.name_prefix);
  if (!queue.ok()) Warn(absl::StrCat(queue.status().message(), "; taking the queue to be empty"));
  CAIRN_ASSIGN_OR_RETURN(const v1::GetDemandResponse server, Session().client().GetDemand());
  const slurm::Sizing sizing =
      Scaler(origin, commands, {})
          .Foresee({site.pools, queue.ok() ? *queue : std::vector<slurm::QueueEntry>(), server});
  for (const std::string& why : sizing.impossible) Warn(why);
  if (sizing.requests.empty()) Warn("nothing would be submitted now");
  // Each size once. Standard output has only scripts, so that one can be given to sbatch.
  std::set<slurm::Shape> shown;
  for (const auto& [shape, example] : sizing.requests) {
    if (!shown.insert(shape).second) continue;
    Warn(absl::StrCat("would submit ",
                      std::ranges::count(sizing.requests, shape, &slurm::Request::shape), " x ",
                      shape.Describe(), ", for ", example));
    Write(BatchScript(origin, *slurm::FindPool(site.pools, shape.pool), shape));
    CAIRN_RETURN_IF_ERROR(Flush());
  }
  return absl::OkStatus();
}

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

absl::Status Scale(const Workspace& workspace, site::Site site, Scaler::Clock::duration interval) {
  CAIRN_RETURN_IF_ERROR(workspace.Create());
  const auto lock = WorkspaceLock::Take(workspace, Role::kScaler, /*wait=*/false);
  if (absl::IsAlreadyExists(lock.status())) {
    return absl::AlreadyExistsError(
        absl::StrCat("a scaler is already running for ", workspace.root().native()));
  }
  CAIRN_RETURN_IF_ERROR(lock.status());
  CAIRN_ASSIGN_OR_RETURN(const slurm::Origin origin, slurm::OriginOf(workspace));
  client::Client client(workspace, std::chrono::seconds(1));
  std::atomic<bool> stopping = false;
  StopRequest stop;
  const SignalWatch signals([&] {
    stopping = true;
    client.Cancel();
    stop.Make();
  });
  const slurm::Commands commands(stopping);
  Scaler scaler(origin, commands, interval);
  spdlog::info("scaling {} with Slurm jobs named {}*", workspace.root().native(),
               origin.name_prefix);
  Complaint of_site, of_slurm, of_server, of_reach;
  for (; !stopping; stop.AwaitAtMost(interval)) {
    if (absl::StatusOr<site::Site> edited = site::ReadSite(workspace);
        of_site.Passes(edited.status(), "keeping the earlier settings")) {
      site = *std::move(edited);
    }
    auto queue = commands.List(origin.name_prefix);
    if (absl::IsNotFound(queue.status()))
      return absl::FailedPreconditionError(queue.status().message());
    if (stopping || !of_slurm.Passes(queue.status(), "waiting for Slurm")) continue;
    absl::StatusOr<v1::GetDemandResponse> server = client.GetDemand();
    if (!of_server.Passes(server.status(), "waiting for the server")) continue;
    of_reach.Passes(CheckReach(workspace), "for other nodes, restart it with `--listen 0.0.0.0`");
    const absl::Status round =
        scaler.Round({site.pools, *std::move(queue), *std::move(server), Scaler::Clock::now()});
    if (!round.ok()) return absl::FailedPreconditionError(round.message());
  }
  spdlog::info("stopped; allocations stay until their workers are idle");
  return absl::OkStatus();
}

}  // namespace

absl::Status ScaleSlurm(const Arguments& arguments) {
  CAIRN_ASSIGN_OR_RETURN(const double seconds, SecondsOf("--interval", arguments.scale.interval));
  if (seconds < 0.1 || seconds > 3600) return Invalid("--interval must be from 0.1s to 1h");
  const Workspace workspace = Workspace::Locate();
  CAIRN_ASSIGN_OR_RETURN(site::Site site, site::ReadSite(workspace));
  if (arguments.scale.dry_run) return DryRun(workspace, site);
  return Scale(workspace, std::move(site), std::chrono::milliseconds(std::llround(seconds * 1000)));
}

}  // namespace cairn::cli
