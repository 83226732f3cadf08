// Turns Ctrl-C and the other signals that ask a process to stop into calls of a function.
#pragma once

#include <functional>
#include <thread>

namespace cairn::cli {

// While it lives, calls `on_signal` on a thread of its own for each SIGINT, SIGTERM and (unless
// nohup has it ignored) SIGHUP, and a closed pipe is an error to write to instead of the end of the
// process. There may be one at a time.
class SignalWatch {
 public:
  explicit SignalWatch(std::function<void()> on_signal);
  ~SignalWatch();

 private:
  std::thread thread_;
};

}  // namespace cairn::cli
