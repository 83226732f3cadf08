#include "worker/agent/supervisor/memory_gauge.h"

#include <algorithm>

#include "worker/agent/supervisor/process_tree.h"

namespace cairn::supervisor {

void MemoryGauge::Measure(const std::vector<pid_t>& processes) {
  int64_t at_most = 0;
  int64_t most_of_one = -1;
  for (const pid_t process : processes) {
    const int64_t bytes = MemoryOf({process}, /*exact=*/false);
    at_most += bytes;
    if (bytes <= most_of_one) continue;
    most_of_one = bytes;
    largest_ = process;
  }
  if (at_most <= peak_bytes_) return;
  if (processes.size() == 1) {
    peak_bytes_ = at_most;
    return;
  }
  const bool may_be_over_limit = limit_bytes_ > 0 && at_most > limit_bytes_;
  if (!may_be_over_limit && !exact_counts_.IsDue()) return;
  exact_counts_.Begin();
  const int64_t counted = MemoryOf(processes, /*exact=*/true);
  // A process that exits or execs during the count leaves its share of pages to those that are
  // counted after it, so what has gone meanwhile may have been counted twice.
  const int64_t gone = std::max<int64_t>(at_most - MemoryOf(processes, /*exact=*/false), 0);
  exact_counts_.End();
  peak_bytes_ = std::max(peak_bytes_, counted - gone);
}

}  // namespace cairn::supervisor
