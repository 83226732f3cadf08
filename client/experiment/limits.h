// What an experiment file may ask for. docs/writing/experiments.md states these.
#pragma once

#include <cstdint>

namespace cairn::experiment {

inline constexpr uint64_t kMaxFileBytes = uint64_t{256} << 20;
// Protocol buffers refuse a message nested 100 deep, and each map takes three levels there.
inline constexpr int kMaxDepth = 30;
inline constexpr uint64_t kMaxJobs = 5'000'000;
// Sizes with aliases and sweeps written out, counting kBytesPerValue for each value and its text.
inline constexpr uint64_t kBytesPerValue = 16;
inline constexpr uint64_t kMaxJobBytes = uint64_t{128} << 20;
inline constexpr uint64_t kMaxExperimentBytes = uint64_t{4} << 30;

}  // namespace cairn::experiment
