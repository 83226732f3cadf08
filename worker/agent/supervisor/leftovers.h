// What a job has left running after its own process has succeeded. A server or a monitor may simply
// be ended, but not a process that is still making an output.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace cairn::supervisor {

class Leftovers {
 public:
  using Clock = std::chrono::steady_clock;

  enum class Verdict { kWait, kIdle, kStillWriting };

  // They are given `patience` to finish what they write.
  Leftovers(std::vector<std::string> outputs, Clock::duration patience);

  Verdict Look();

  // Of the last output that was seen being written, if any was.
  std::optional<uint32_t> written_output() const { return written_output_; }

 private:
  std::optional<uint32_t> FindOpenOutput(const std::vector<pid_t>& processes) const;
  std::optional<uint32_t> FindChangedOutput();
  std::optional<uint32_t> FindFolderIfBusy(const std::vector<pid_t>& processes);

  std::vector<std::string> outputs_;
  std::vector<uint64_t> stamps_;  // By output.
  const Clock::time_point start_ = Clock::now();
  const Clock::time_point deadline_;
  Clock::time_point last_active_ = start_;
  int busy_looks_ = 0;
  std::optional<uint32_t> written_output_;
};

}  // namespace cairn::supervisor
