// Limits a recurring task, such as measuring a job's memory, to a small share of a core, however
// costly a large job makes it. Call Begin and End around the task, and only when IsDue.
#pragma once

#include <chrono>

namespace cairn::supervisor {

class Ration {
 public:
  bool IsDue() const { return std::chrono::steady_clock::now() >= next_; }
  void Begin();
  void End();

 private:
  std::chrono::nanoseconds cpu_at_begin_{};
  std::chrono::steady_clock::time_point next_;
};

}  // namespace cairn::supervisor
