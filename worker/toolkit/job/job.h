// The job protocol (docs/writing/jobs.md) from the inside, for the built-in kinds: the job file
// that a process is given and the events that it reports.
#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "proto/spec/struct_json.h"
#include "storage/files/file.h"

namespace cairn::job {

using Json = nlohmann::json;

// How well a job uses its machine. Shares are from 0 to 1.
struct Usage {
  std::optional<double> gpu_utilization;
  std::optional<int64_t> gpu_memory_bytes;
  double data_wait = 0;
  std::optional<double> audio_hours_per_hour;
};

struct Progress {
  double done = 0;
  double total = 0;
  std::string unit;  // Of done and total, as in "epoch".
  std::optional<double> rate;
  std::string rate_unit;  // As in "frames/s".
  std::optional<double> seconds_left;
  std::optional<Usage> usage;
};

// One attempt of one job, which works in the current directory. Any thread may report, since
// an event is one write to a file that is open for appending.
class Job {
 public:
  // Events go to $CAIRN_EVENTS; without it (a run by hand) values are printed instead.
  static absl::StatusOr<Job> Open(const fs::path& job_file);

  const std::string& kind() const { return kind_; }
  // As the kind's struct from proto/params, with references replaced by absolute paths and values.
  template <typename Kind>
  absl::StatusOr<Kind> Params() const {
    return params::FromJson<Kind>(params_);
  }
  // The same as JSON, to pass on.
  const Json& params() const { return params_; }
  int cpus() const { return cpus_; }
  int gpus() const { return gpus_; }
  // What an earlier attempt last gave to SaveResumeState, if anything. Read it, never change it.
  const std::optional<fs::path>& resume_state() const { return resume_state_; }

  absl::Status ReportProgress(const Progress& progress);
  // One point on each named curve. Reporting a step again replaces it.
  absl::Status ReportMetrics(int64_t step, const std::map<std::string, double>& values);
  // The same for the curves within an epoch, whose points count updates.
  absl::Status ReportUpdateMetrics(int64_t update, const std::map<std::string, double>& values);
  absl::Status ReportValue(std::string_view output, const Json& value);
  // Lets other jobs use a finished file now, as `output` ("checkpoints.3"). From then on the file
  // may be replaced by rename but never changed. Later attempts find it at the same `path`.
  absl::Status Publish(std::string_view output, const fs::path& path);
  // Hands over a file or folder for the next attempt's resume_state(). It is moved away.
  absl::Status SaveResumeState(const fs::path& path);
  // Becomes another of cairn's programs, which starts this job anew. Returns only if that fails.
  absl::Status PassTo(std::string_view program) const;
  // Logs and reports why the job fails. Returns the status to exit with.
  int Fail(std::string_view message);

 private:
  Job() = default;
  absl::Status Emit(const Json& event);
  absl::Status EmitPoints(const char* type, int64_t step,
                          const std::map<std::string, double>& values);

  fs::path file_;
  std::string kind_;
  Json params_;
  int cpus_ = 1;
  int gpus_ = 0;
  std::optional<fs::path> resume_state_;
  fs::path events_path_;
  Descriptor events_;
};

using Runner = absl::Status (*)(Job& job);

// All of main() for `PROGRAM JOB_FILE`: runs the job's kind, and turns an error or an exception
// into the job's cause of failure.
int Main(int argc, char** argv, const std::map<std::string, Runner>& runners);

}  // namespace cairn::job
