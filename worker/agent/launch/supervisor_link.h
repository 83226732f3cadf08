// The worker's end of a cairn-supervisor process.
#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "storage/files/file.h"

namespace cairn::worker {

class SupervisorLink {
 public:
  // kUnavailable: the machine is out of processes, memory or descriptors for now.
  static absl::StatusOr<std::unique_ptr<SupervisorLink>> Start(
      const std::vector<std::string>& environment, const std::string& parent_group);

  // Hangs up, which ends the supervisor and its job, and waits for that. If the supervisor was
  // killed, this kills what it left behind.
  ~SupervisorLink();

  int socket() const { return socket_.get(); }
  pid_t process() const { return process_; }
  // An inotify instance for watching its jobs' files, or -1. It serves job after job, as closing
  // one takes the kernel many milliseconds.
  int changes();

 private:
  SupervisorLink(Descriptor socket, pid_t process)
      : socket_(std::move(socket)), process_(process) {}

  Descriptor socket_;
  std::optional<Descriptor> changes_;
  const pid_t process_;
};

// Turns the errno value from starting a process into a status. A passing shortage is kUnavailable.
absl::Status LaunchError(int error, const std::string& program);

}  // namespace cairn::worker
