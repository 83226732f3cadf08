// What a submission asks for a job that does not count in its id: resources, retries and priority.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace cairn::spec {

// Resources are per node. A limit of 0 means none.
struct Settings {
  static constexpr uint32_t kWholeGpu = 1000;

  uint32_t cpu = 1;
  int64_t memory_bytes = 0;
  uint32_t gpu = 0;
  int64_t gpu_memory_bytes = 0;
  uint32_t nodes = 1;
  int64_t time_ms = 0;
  int64_t silence_ms = 0;
  std::vector<std::string> labels;  // Sorted.
  uint32_t retries = 0;
  int32_t priority = 0;
  int64_t min_time_ms = 0;
  bool checkpoints = false;        // Its kind goes on from where it was stopped.
  uint32_t gpu_share = kWholeGpu;  // The thousandths that it takes of each of its GPUs.
  bool stage = false;              // It reads other jobs' outputs from copies on its node's disk.
  std::vector<std::string>
      staged_inputs;  // The sorted keys of the inputs that it reads from such copies.

  // The time that a worker must have left for the job to finish there, or at least to save some
  // progress.
  int64_t LeastTimeMs() const;

  auto operator<=>(const Settings&) const = default;

  std::string Serialize() const;
  static Settings Parse(std::string_view text);
};

// The settings of a job that two names share: the more generous of each, so that it succeeds
// wherever either name's job would have. The order of the arguments does not matter.
Settings Reconcile(const Settings& a, const Settings& b);

// Whether a card that reports `card_bytes` will do for a job that asks for `wanted_bytes`. Cards
// report a little less than they are sold as having, and users ask for the latter.
bool GpuHasMemory(int64_t card_bytes, int64_t wanted_bytes);

// As in "2 cpu, 4G, 1 GPU".
std::string DescribeResources(const Settings& settings);

}  // namespace cairn::spec
