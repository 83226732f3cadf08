// Lets one process at a time, on any machine, have a role in a workspace.
//
// A lock of the kernel is not enough: many file systems keep locks within one machine, and a purge
// of old files may delete the file that is locked. So a holder also leaves a mark, an empty file
// whose name says which process it is, and touches it twice a second. A newcomer makes its own mark
// and then lists the folder, so of two that come at once, at least one sees the other.
//
// A mark from the same machine is void as soon as its process has ended. Any other is void once it
// has been watched for 15 seconds and has not been touched, which compares no clocks.
// client/python/cairn/_server/lock.py reads the same marks.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "proto/workspace/workspace.h"

namespace cairn {

enum class Role : uint8_t { kServer, kDatabase, kScaler };

enum class Holder : uint8_t {
  kNone,
  kUnheard,  // It is on another machine, and asking again will tell whether it lives.
  kAlive,
};

// Says whether some process has the role. It never waits.
Holder FindHolder(const Workspace& workspace, Role role);

// Whether a server is running or starting.
inline bool HasServer(const Workspace& workspace) {
  return FindHolder(workspace, Role::kServer) != Holder::kNone;
}

// Held until it is destroyed. Its methods may be called from any thread.
class WorkspaceLock {
 public:
  // kAlreadyExists: another process has the role, and either `wait` is false or it is a server.
  static absl::StatusOr<std::unique_ptr<WorkspaceLock>> Take(const Workspace& workspace, Role role,
                                                             bool wait);
  ~WorkspaceLock();

  // Whether it was taken from a holder that fell silent, and so may be frozen rather than dead.
  bool ousted_a_holder() const { return ousted_a_holder_; }

  // Ends the process, as a kill would, if it was frozen for so long that it lost the role. Call it
  // before and after what only the holder may do. It costs no system call while all is well.
  void Confirm();

  // Remembers what `file` holds now, and writes it again whenever a purge of old files has removed
  // it. An empty path ends that.
  void Preserve(const fs::path& file);

 private:
  WorkspaceLock() = default;

  void KeepTouching();
  void Touch();

  Descriptor kernel_lock_;
  fs::path mark_;
  bool ousted_a_holder_ = false;

  std::mutex mutex_;  // Guards the rest.
  std::condition_variable released_;
  bool releasing_ = false;
  std::chrono::nanoseconds touched_at_{};
  fs::path preserved_file_;
  std::string preserved_text_;
  std::thread thread_;
};

}  // namespace cairn
