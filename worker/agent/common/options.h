// The settings of a worker, as the command line gives them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace cairn::worker {

// Where on this machine inputs are staged (docs/writing/staging.md).
struct ScratchOptions {
  std::string path;         // May name variables. Empty: a usual place that is on a local disk.
  int64_t limit_bytes = 0;  // 0: half of that disk.
  std::string refusal;      // If not empty, why nothing is staged.
};

struct Options {
  std::string name;          // By default the host's.
  uint32_t cpus = 0;         // 0: as many as this process may run on.
  int64_t memory_bytes = 0;  // 0: the machine's, or its control group's limit.
  // nvidia-smi's numbers, or UUIDs. Unset: those that NVML finds and CUDA_VISIBLE_DEVICES allows.
  std::optional<std::vector<std::string>> gpus;
  std::vector<std::string> labels;
  // Where the other ranks of a gang reach this machine. Empty: see FindOwnAddress.
  std::string address;
  // How long a job has between SIGTERM and SIGKILL when the worker is stopped.
  double grace_seconds = 10;
  // How long to wait for a file that should be there, as network file systems show files late.
  double file_wait_seconds = 10;
  // Leave after this long without a job; 0 means never.
  double idle_seconds = 0;
  // The cluster manager's allocation that it runs in, and how long that still lasts. Jobs are
  // stopped early enough to have their grace.
  std::string allocation;
  std::optional<double> seconds_left;
  // The worker runs inside the server's process, as under `cairn run`.
  bool embedded = false;
  // Start jobs also on GPUs that others' processes are using.
  bool share_gpus = false;
  // Warn of a job once one of its GPUs has sat idle for this long; 0 means never.
  double gpu_idle_seconds = 600;
  ScratchOptions scratch;
};

}  // namespace cairn::worker
