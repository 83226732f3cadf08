// Reads what a job appends to $CAIRN_EVENTS (docs/writing/jobs.md). It is read in bounded pieces,
// so the file is also the spool for a flood of events while the server is away.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "cairn/v1/worker.pb.h"
#include "worker/agent/results/event.h"
#include "worker/agent/results/outputs.h"

namespace cairn::worker {

class EventReader {
 public:
  // A line that cannot be understood is noted in `log`, and skipped.
  // The size of the file `taken` tells the job how far its files have been copied.
  EventReader(fs::path events, fs::path log, fs::path taken, const v1::Assignment& job,
              OutputKeeper& keeper)
      : events_(std::move(events)),
        log_(std::move(log)),
        taken_(std::move(taken)),
        job_(job),
        keeper_(keeper) {}
  ~EventReader();

  // Adds a bounded amount of news to `report`, and returns whether more is waiting. Once the job
  // has `ended`, a last line needs no newline. An error means that the job must fail.
  absl::StatusOr<bool> Read(v1::Report& report, bool ended);

  // How many bytes of events the job has been told are dealt with. A job that has handed over a
  // file waits for this to rise.
  int64_t confirmed() const { return confirmed_; }
  const std::map<std::string, std::string>& values() const { return values_; }  // As JSON.
  const std::optional<v1::Usage>& usage() const { return usage_; }              // The latest.

 private:
  absl::Status TakeLine(std::string_view line, v1::Report& report);
  absl::Status TakeValue(ValueEvent value, std::string_view line);
  void ForgetValuesNamedIn(std::string_view line);
  absl::Status Publish(const std::string& name, const std::string& path, v1::Report& report);
  void KeepResumeState(v1::Report& report);
  absl::Status Confirm();
  void Warn(std::string_view problem);

  const fs::path events_;
  const fs::path log_;
  const fs::path taken_;
  const v1::Assignment& job_;
  OutputKeeper& keeper_;
  int64_t offset_ = 0;
  int64_t confirmed_ = 0;
  bool is_awaited_ = false;  // The job may be waiting for a line before `offset_`.
  timespec written_{};       // When the events that are being read had all been written.
  int64_t line_number_ = 0;
  bool in_long_line_ = false;
  int warnings_ = 0;
  ResumeEvent resume_;  // Not yet kept. Of several that are read at once, only the last is copied.
  std::map<std::string, std::string> values_;
  size_t value_bytes_ = 0;
  std::optional<v1::Usage> usage_;
};

// The message of the last `error` event near the end of an events file; empty if there is none.
std::string LastError(const fs::path& events);

// The outputs that a whole file of events gives a value.
std::set<std::string> ReportedValues(const fs::path& events);

}  // namespace cairn::worker
