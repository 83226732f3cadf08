#include "ops/kernels/parallel.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <exception>

namespace cairn::ops {
namespace {

constexpr int64_t kCyclesWorthAThread = 20'000;

}  // namespace

int AvailableThreads() { return omp_in_parallel() ? 1 : omp_get_max_threads(); }

void SetThreads(int count) { omp_set_num_threads(std::max(count, 1)); }

void ParallelFor(int64_t count, int64_t cycles, const std::function<void(int64_t)>& task) {
  if (count < 2 || cycles < 2 * kCyclesWorthAThread || AvailableThreads() == 1) {
    for (int64_t i = 0; i < count; ++i) task(i);
    return;
  }
  std::atomic<int64_t> next = 0;
  std::atomic_flag failed;
  std::exception_ptr failure;
  // Always the whole team: libgomp ends and restarts threads whenever the team's size changes.
#pragma omp parallel
  {
    try {
      for (int64_t i = next++; i < count; i = next++) task(i);
    } catch (...) {
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void ParallelRanges(int64_t count, int64_t cycles_per_item,
                    const std::function<void(int64_t, int64_t)>& task) {
  const int64_t cycles = count * cycles_per_item;
  const int64_t most_runs = std::min<int64_t>(count, 4 * AvailableThreads());
  const int64_t runs = std::min(most_runs, 1 + cycles / kCyclesWorthAThread);
  ParallelFor(runs, cycles,
              [&](int64_t run) { task(count * run / runs, count * (run + 1) / runs); });
}

}  // namespace cairn::ops
