// Lets a verb that runs until it is signalled wait for that signal.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

namespace cairn::cli {

// This is not a std::semaphore, because the thread sanitizer holds back the signals of a thread
// that waits for one.
class StopRequest {
 public:
  // From any thread, any number of times.
  void Make() {
    const std::lock_guard lock(mutex_);
    made_ = true;
    changed_.notify_all();
  }

  void Await() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return made_; });
  }

  void AwaitAtMost(std::chrono::nanoseconds time) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, time, [&] { return made_; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool made_ = false;  // Guarded by mutex_.
};

}  // namespace cairn::cli
