// Where Slurm enforces memory by polling, it kills the worker and all its jobs once their sum is
// too large, and nobody is left to say why. This gets there first, and ends only the job that is
// furthest beyond what it asked for.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <mutex>
#include <thread>

namespace cairn::worker {

class MemoryGuard {
 public:
  // Learns from the scaler's variables whether Slurm polls here. If not, the guard does nothing.
  MemoryGuard();

  // Guards this process's descendants until the thread is stopped, which must happen before this
  // object goes.
  std::jthread Start();

  // From any thread: what the supervisor's present job has asked for, which may be 0.
  void NoteAskedMemory(pid_t supervisor, int64_t bytes);

 private:
  struct Census {
    int64_t bytes = 0;  // Of the worker and all below it.
    // The supervisor and one process of the job that has the most beyond what it asked for.
    pid_t supervisor = 0;
    pid_t process = 0;
  };

  int64_t BytesOf(pid_t process) const;
  int64_t AskedBytes(pid_t supervisor);
  Census TakeCensus();
  void Guard(const std::stop_token& over);

  int64_t limit_bytes_ = 0;  // 0 where nothing is guarded.
  // The file in /proc/PID, and the line in it, with the figure that Slurm adds up.
  const char* file_ = "/status";
  const char* key_ = "VmRSS:";

  std::mutex mutex_;
  std::map<pid_t, int64_t> asked_bytes_;  // By supervisor. Guarded by mutex_.
};

}  // namespace cairn::worker
