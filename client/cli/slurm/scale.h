// The Slurm scaler's loop, for `scale slurm` and `server --scale`.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>

#include "client/cli/console/stop_request.h"
#include "client/cli/session/arguments.h"
#include "client/lib/client.h"
#include "client/site/site.h"

namespace cairn::cli {

class Scaling {
 public:
  // Checks --interval and site.yaml.
  static absl::StatusOr<std::unique_ptr<Scaling>> Create(const Arguments& arguments);

  // Returns after Stop, or if Slurm's commands are missing. While another scaler is running it
  // stands by if `awaits_other`, and otherwise fails.
  absl::Status Run(bool awaits_other);

  // From any thread.
  void Stop();

  // Prints the batch scripts that Run would submit now.
  absl::Status DryRun() const;

 private:
  Scaling(Workspace workspace, site::Site site, std::chrono::milliseconds interval)
      : workspace_(std::move(workspace)),
        site_(std::move(site)),
        interval_(interval),
        client_(workspace_, std::chrono::seconds(1)) {}

  absl::Status Loop();

  const Workspace workspace_;
  site::Site site_;
  const std::chrono::milliseconds interval_;
  client::Client client_;
  std::atomic<bool> stopping_ = false;
  StopRequest stop_;
};

}  // namespace cairn::cli
