// Reports a job's progress with its rate and the time left, at most twice a second.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <utility>

#include "worker/toolkit/job/job.h"

namespace cairn::job {

class ProgressMeter {
 public:
  // `done` is where this attempt starts. The rate counts `rate_unit`s, such as "frames/s".
  ProgressMeter(Job& job, std::string unit, double done, double total, std::string rate_unit)
      : job_(job),
        first_done_(done),
        progress_{.done = done,
                  .total = total,
                  .unit = std::move(unit),
                  .rate_unit = std::move(rate_unit)} {}

  // `work` is what was done since the last call, in the rate's unit. `usage` is asked only when a
  // report is due.
  absl::Status Advance(double done, double work, const std::function<Usage()>& usage = nullptr) {
    work_ += work;
    const Clock::time_point now = Clock::now();
    if (now - reported_ < kBetweenReports && done < progress_.total) return absl::OkStatus();
    reported_ = now;
    const double seconds = std::chrono::duration<double>(now - start_).count();
    progress_.done = done;
    if (done > first_done_) {
      progress_.rate = work_ / seconds;
      progress_.seconds_left = seconds * (progress_.total - done) / (done - first_done_);
    }
    if (usage) progress_.usage = usage();
    return job_.ReportProgress(progress_);
  }

  // Reports the same figures again. Call it during work that does not advance them, such as an
  // evaluation, so that the job is not taken for stalled.
  absl::Status Repeat() {
    const Clock::time_point now = Clock::now();
    if (now - reported_ < kBetweenReports) return absl::OkStatus();
    reported_ = now;
    return job_.ReportProgress(progress_);
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kBetweenReports{500};

  Job& job_;
  const double first_done_;
  Progress progress_;
  double work_ = 0;
  const Clock::time_point start_ = Clock::now();
  Clock::time_point reported_;
};

}  // namespace cairn::job
