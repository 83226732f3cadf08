// Follows the memory of a job's processes, in which a page that they share counts once.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <vector>

#include "worker/agent/supervisor/ration.h"

namespace cairn::supervisor {

class MemoryGauge {
 public:
  // A limit of 0 means none.
  explicit MemoryGauge(int64_t limit_bytes) : limit_bytes_(limit_bytes) {}

  void Measure(const std::vector<pid_t>& processes);

  int64_t peak_bytes() const { return peak_bytes_; }
  pid_t largest() const { return largest_; }  // When last measured; 0 before that.
  bool IsOverLimit() const { return limit_bytes_ > 0 && peak_bytes_ > limit_bytes_; }

 private:
  const int64_t limit_bytes_;
  int64_t peak_bytes_ = 0;
  pid_t largest_ = 0;
  Ration exact_counts_;
};

}  // namespace cairn::supervisor
