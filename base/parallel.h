// Spreads a loop over the machine's cores, for code that has no pool of threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <future>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace cairn {

// Runs `work` on so many threads at once, of which the caller's is one, and waits for them all.
inline void RunOnThreads(size_t threads, absl::FunctionRef<void()> work) {
  std::vector<std::future<void>> others;
  while (others.size() + 1 < threads) {
    // With `deferred` allowed, a process that may start no more threads does the work itself.
    others.push_back(std::async(std::launch::async | std::launch::deferred, work));
  }
  work();
  for (std::future<void>& other : others) other.get();
}

// Calls `task` once for each number below `count`, from several threads and in no promised order.
inline void ForEachInParallel(size_t count, absl::FunctionRef<void(size_t)> task) {
  constexpr size_t kRun = 128;  // A thread takes so many numbers at a time.
  // A login node has many cores, and many other users.
  constexpr size_t kMostThreads = 8;
  static const size_t cores = std::thread::hardware_concurrency();
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t first = 0; (first = next.fetch_add(kRun)) < count;) {
      for (size_t i = first; i < std::min(first + kRun, count); ++i) task(i);
    }
  };
  RunOnThreads(std::min({cores, kMostThreads, count / kRun}), work);
}

}  // namespace cairn
