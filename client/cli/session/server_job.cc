#include "client/cli/session/server_job.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cli/console/terminal.h"

namespace cairn::cli {

std::optional<Endpoint> AwaitEndpoint(
    const Workspace& workspace, const slurm::ServerJobs& jobs,
    const std::function<bool(const Endpoint&)>& is_wanted,
    const std::function<bool(const slurm::QueueEntry&)>& may_bring_it,
    const std::function<bool()>& is_interrupted) {
  using Clock = std::chrono::steady_clock;
  using namespace std::chrono_literals;
  const Clock::time_point start = Clock::now();
  Clock::time_point next_look = start;
  for (std::string said; !is_interrupted(); std::this_thread::sleep_for(100ms)) {
    const absl::StatusOr<Endpoint> server = ReadEndpoint(workspace);
    if (server.ok() && is_wanted(*server)) return *server;
    if (Clock::now() < next_look) continue;
    const Clock::duration waited = Clock::now() - start;
    next_look = Clock::now() + std::clamp<Clock::duration>(waited / 2, 1s, 30s);
    const absl::StatusOr<std::vector<slurm::QueueEntry>> queue = jobs.List({});
    // Where Slurm has never answered, as on a machine outside the cluster, there is no telling.
    if (!queue.ok() && said.empty()) break;
    if (!queue.ok()) continue;
    if (std::ranges::none_of(*queue, IsComing)) jobs.NoteEnd();
    const auto job = std::ranges::find_if(*queue, may_bring_it);
    if (job == queue->end()) break;
    const bool has_reason = job->is_queued() && job->reason != "None";
    const std::string news =
        absl::StrCat("waiting for the server's Slurm job ", job->id,
                     has_reason ? ", which is pending for the reason " + job->reason : "");
    if (std::exchange(said, news) != news) Warn(news);
  }
  return std::nullopt;
}

bool AwaitServerJob(const Workspace& workspace, const std::function<bool()>& is_interrupted) {
  if (!slurm::ServerJobs::MayExist(workspace)) return false;
  absl::StatusOr<slurm::Origin> origin = slurm::OriginOf(workspace);
  if (!origin.ok()) return false;
  const slurm::Commands commands(kNeverStopping);
  return AwaitEndpoint(
             workspace, slurm::ServerJobs(*std::move(origin), commands),
             [](const Endpoint&) { return true; }, IsComing, is_interrupted)
      .has_value();
}

}  // namespace cairn::cli
