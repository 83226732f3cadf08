#include "client/cli/slurm/server_chain.h"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <thread>

#include "base/display.h"
#include "base/status.h"
#include "base/units.h"
#include "client/cli/console/terminal.h"
#include "client/cli/session/flags.h"
#include "client/cli/session/server_job.h"
#include "client/cli/session/session.h"
#include "deploy/slurm/server_jobs.h"
#include "proto/workspace/endpoint.h"
#include "proto/workspace/lock.h"

namespace cairn::cli {
namespace {

using slurm::QueueEntry;
using slurm::ServerJobs;

// Slurm's default cluster is the one that a command runs on, so it would move with the scaler.
absl::Status CheckPoolsNameTheirClusters(const site::Site& site) {
  for (const site::Pool& pool : site.pools) {
    if (!pool.clusters.empty() || site.server.pool.clusters.empty()) continue;
    return Invalid("site.yaml names the server's cluster but not that of the pool ", pool.name,
                   "; give that pool `clusters` too");
  }
  return absl::OkStatus();
}

absl::Status StopChain(const Workspace& workspace, const ServerJobs& jobs,
                       const slurm::Commands& commands, const site::Pool& pool) {
  bool found_any = false;
  // A job may submit its successor while it is being cancelled.
  for (bool found = true; found;) {
    CAIRN_ASSIGN_OR_RETURN(std::vector<QueueEntry> queue, jobs.List(pool));
    // The waiting ones first, or they would start.
    std::ranges::stable_partition(queue, &QueueEntry::is_queued);
    found = std::ranges::any_of(queue, [](const QueueEntry& job) { return !job.has_ended(); });
    for (const QueueEntry& job : queue) {
      if (IsComing(job)) CAIRN_RETURN_IF_ERROR(commands.Cancel(job.id, /*only_if_pending=*/false));
    }
    // One on a node that has died can be completing for long.
    if (std::ranges::none_of(queue, IsComing) && !HasServer(workspace)) break;
    found_any = found_any || found;
    if (found) std::this_thread::sleep_for(std::chrono::milliseconds(500));
  }
  jobs.NoteEnd();
  PrintLine(found_any ? "Cancelled the server's Slurm jobs. Running jobs go on, and keep their "
                        "results for the next server."
                      : "The server has no Slurm jobs.");
  return absl::OkStatus();
}

absl::Status StartChain(const Arguments& arguments, double seconds, const Workspace& workspace,
                        ServerJobs& jobs, const slurm::Commands& commands, const site::Pool& pool) {
  CAIRN_ASSIGN_OR_RETURN(const std::vector<QueueEntry> earlier, jobs.List(pool));
  // Only time tells whether a server on another machine is alive.
  while (FindHolder(workspace, Role::kServer) == Holder::kUnheard) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  slurm::Turn turn = {.until = std::time(nullptr) + std::llround(seconds)};
  const absl::StatusOr<Endpoint> present = ReadEndpoint(workspace);
  if (present.ok() && !present->embedded) {
    const auto job = std::ranges::find_if(earlier, [&](const QueueEntry& entry) {
      return !entry.has_ended() && slurm::NumberOf(entry.id) == present->slurm_job;
    });
    if (job == earlier.end()) {
      return absl::AlreadyExistsError(absl::StrCat("a server is already running in ",
                                                   workspace.root().native(), ", at ",
                                                   present->address, "; stop it first"));
    }
    turn.predecessor = job->id;
  }
  // Submitted first, so that a refusal leaves the chain as it was.
  const absl::StatusOr<std::string> id =
      jobs.Submit(pool, ServerJobArguments(arguments), turn, /*waits=*/false);
  if (!id.ok()) {
    return absl::FailedPreconditionError(absl::StrCat(
        id.status().message(), "; the server's job is set under slurm.server in site.yaml"));
  }
  for (const QueueEntry& job : earlier) {
    if (!IsComing(job) || job.id == turn.predecessor) continue;
    CAIRN_RETURN_IF_ERROR(commands.Cancel(job.id, /*only_if_pending=*/false));
  }
  const std::string log = jobs.origin().log(*id);
  PrintLine("Submitted Slurm job ", *id, ", whose log is ", Printable(log),
            ". Ctrl-C leaves it in the queue.");
  CAIRN_RETURN_IF_ERROR(Flush());
  const std::optional<Endpoint> server = AwaitEndpoint(
      workspace, jobs, [&](const Endpoint& it) { return it.slurm_job == slurm::NumberOf(*id); },
      [&](const QueueEntry& job) { return job.id == *id && !job.has_ended(); },
      [] { return false; });
  if (!server) {
    return absl::AbortedError(
        absl::StrCat("Slurm job ", *id, " did not bring a server; ", slurm::LastWords(log)));
  }
  PrintLine("Serving ", Printable(workspace.root().native()), " at ", Printable(server->address),
            " for ", FormatSeconds(seconds), "; `cairn server --slurm stop` ends that sooner.");
  return absl::OkStatus();
}

}  // namespace

std::vector<std::string> ServerJobArguments(const Arguments& arguments) {
  const auto& flags = arguments.server;
  std::vector<std::string> words;
  const auto add = [&](std::string_view name, const std::string& value) {
    if (!value.empty()) words.push_back(absl::StrCat(name, "=", value));
  };
  const auto add_file = [&](std::string_view name, const std::string& path) {
    if (std::error_code error; !path.empty()) add(name, fs::absolute(path, error));
  };
  add("--listen", flags.listen.empty() ? "0.0.0.0" : flags.listen);
  // Nobody could reach it on the node's loopback, and `cairn ui` serves one where the user is.
  add("--ui", flags.ui.empty() ? "none" : flags.ui);
  add("--lease", flags.lease);
  add("--stall", flags.stall);
  add("--metrics", flags.metrics);
  add("--health", flags.health);
  add_file("--tls-cert", flags.tls_certificate);
  add_file("--tls-key", flags.tls_key);
  add_file("--tls-trust", flags.tls_trust);
  if (flags.scale) {
    words.emplace_back("--scale");
    add("--interval", arguments.scale.interval);
  }
  return words;
}

absl::Status SteerServerChain(const Arguments& arguments) {
  const Workspace workspace = Workspace::Locate();
  const bool stops = arguments.server.slurm == "stop";
  double seconds = 0;
  if (stops) {
    if (std::error_code error; !fs::exists(workspace.identity_file(), error)) {
      return NoWorkspace(workspace);
    }
  } else {
    CAIRN_ASSIGN_OR_RETURN(seconds, SecondsOf("--slurm", arguments.server.slurm));
    if (seconds < 1 || seconds > 366 * 86400) {
      return Invalid("--slurm takes how long to serve, as in 14d and up to a year, or `stop`");
    }
    CAIRN_RETURN_IF_ERROR(workspace.Create());
  }
  // A slip in site.yaml must not keep anyone from stopping.
  const absl::StatusOr<site::Site> site = site::ReadSite(workspace);
  if (!stops) CAIRN_RETURN_IF_ERROR(site.status());
  if (!stops && arguments.server.scale) CAIRN_RETURN_IF_ERROR(CheckPoolsNameTheirClusters(*site));
  const site::Pool pool = site.ok() ? site->server.pool : site::Pool();
  CAIRN_ASSIGN_OR_RETURN(slurm::Origin origin, slurm::OriginOf(workspace));
  const slurm::Commands commands(kNeverStopping);
  ServerJobs jobs(std::move(origin), commands);
  const absl::Status status = stops
                                  ? StopChain(workspace, jobs, commands, pool)
                                  : StartChain(arguments, seconds, workspace, jobs, commands, pool);
  return absl::IsNotFound(status) ? absl::FailedPreconditionError(status.message()) : status;
}

}  // namespace cairn::cli
