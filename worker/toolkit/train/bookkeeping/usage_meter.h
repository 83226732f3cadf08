// Measures how well an epoch uses its GPU, and how long it waits for data.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "worker/toolkit/job/job.h"

namespace cairn::train {

struct GpuProbes {
  std::string uuid;  // As nvidia-smi writes it.
  std::function<int64_t()> memory_bytes;
};

class UsageMeter {
 public:
  // `frame_seconds` is unknown for frames that do not say how they were made.
  UsageMeter(std::optional<GpuProbes> gpu, std::optional<double> frame_seconds);

  void Restart();
  void AddStep(int64_t frames, double seconds_waited);
  // Gives the usage since Restart. Each call also takes one sample of the GPU's utilisation.
  job::Usage Measure();

 private:
  using Clock = std::chrono::steady_clock;

  struct Sums {
    Clock::time_point start = Clock::now();
    int64_t frames = 0;
    double seconds_waited = 0;
    double utilization = 0;
    int64_t samples = 0;
  };

  const std::optional<GpuProbes> gpu_;
  const std::optional<double> frame_seconds_;
  const std::function<std::optional<double>()> read_utilization_;
  Sums sums_;
};

// The usage in words, for the log.
std::string UsageText(const job::Usage& usage);

}  // namespace cairn::train
