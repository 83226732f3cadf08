// The kernels' threads. They are OpenMP's, so in a process with LibTorch there is one pool and one
// thread count (at::set_num_threads); elsewhere OMP_NUM_THREADS sets it.
#pragma once

#include <cstdint>
#include <functional>

namespace cairn::ops {

// How many threads a ParallelFor would use here: 1 inside another one.
int AvailableThreads();

// Calls task(0) ... task(count - 1) in any order, and rethrows the first exception. `cycles` is a
// rough cost of all tasks together: work that is cheaper than waking a thread stays on this one.
void ParallelFor(int64_t count, int64_t cycles, const std::function<void(int64_t)>& task);

// The same for many small items, which `task(begin, end)` receives in runs.
void ParallelRanges(int64_t count, int64_t cycles_per_item,
                    const std::function<void(int64_t, int64_t)>& task);

constexpr int64_t CeilDiv(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }
constexpr int64_t RoundUp(int64_t value, int64_t unit) { return CeilDiv(value, unit) * unit; }

}  // namespace cairn::ops
