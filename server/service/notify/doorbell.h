// How the engine wakes the thread that sends notifications.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

namespace cairn::notify {

// Wakes one thread from any other. A ring that comes before the wait is not lost.
class Doorbell {
 public:
  void Ring() {
    const std::lock_guard lock(mutex_);
    has_rung_ = true;
    changed_.notify_one();
  }

  void WaitUntil(std::chrono::steady_clock::time_point time) {
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, time, [&] { return has_rung_; });
    has_rung_ = false;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool has_rung_ = false;  // Guarded by mutex_.
};

}  // namespace cairn::notify
