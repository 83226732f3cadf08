#include "ops/kernels/parallel.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <vector>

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
  // A thread begins with the same share of the tasks in every call, whose data its cache may still
  // hold, and then helps the others.
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };
  const int64_t threads = std::min<int64_t>(count, AvailableThreads());
  std::vector<Share> shares(threads);
  for (int64_t i = 0; i < threads; ++i) {
    shares[i].next = count * i / threads;
    shares[i].end = count * (i + 1) / threads;
  }
  std::atomic_flag failed;
  std::exception_ptr failure;
  // Always the whole team: libgomp ends and restarts threads whenever the team's size changes.
#pragma omp parallel
  {
    try {
      const int64_t own = omp_get_thread_num();
      for (int64_t turn = 0; own < threads && turn < threads; ++turn) {
        Share& share = shares[(own + turn) % threads];
        for (int64_t i = share.next++; i < share.end; i = share.next++) task(i);
      }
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
