#include "ops/kernels/parallel.h"

#include <omp.h>
#ifdef CAIRN_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#endif

#include <algorithm>
#include <atomic>
#include <exception>
#include <vector>

namespace cairn::ops {
namespace {

constexpr int64_t kCyclesWorthAThread = 20'000;

// The thread sanitizer cannot see libgomp's barriers, so it is told of them.
#ifdef CAIRN_THREAD_SANITIZER
void Release(void* barrier) { __tsan_release(barrier); }
void Acquire(void* barrier) { __tsan_acquire(barrier); }
#else
void Release(void*) {}
void Acquire(void*) {}
#endif

__attribute__((no_sanitize("thread"))) void RunOnTeam(const std::function<void()>& work) {
  char start = 0, end = 0;
  Release(&start);
  // Always the whole team: libgomp ends and restarts threads whenever the team's size changes.
#pragma omp parallel
  {
    Acquire(&start);
    work();
    Release(&end);
  }
  Acquire(&end);
}

}  // namespace

int AvailableThreads() { return omp_in_parallel() ? 1 : omp_get_max_threads(); }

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
  RunOnTeam([&] {
    try {
      const int64_t own = omp_get_thread_num();
      for (int64_t turn = 0; own < threads && turn < threads; ++turn) {
        Share& share = shares[(own + turn) % threads];
        for (int64_t i = share.next++; i < share.end; i = share.next++) task(i);
      }
    } catch (...) {
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  });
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
