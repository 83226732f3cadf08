#include "worker/toolkit/job/job.h"

#include <fcntl.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <exception>

#include "base/status.h"
#include "base/text.h"
#include "proto/spec/kinds/kinds.h"
#include "proto/spec/params.h"
#include "storage/formats/text/json_line.h"

namespace cairn::job {
namespace {

constexpr int kJobFileFormat = 1;

// A stored job file lacks the parameters that were added after it was written. Their defaults keep
// the earlier behaviour, so they are filled in.
absl::StatusOr<Json> CompleteParams(const std::string& kind_name, const Json& given) {
  CAIRN_ASSIGN_OR_RETURN(const spec::Kind* kind, spec::FindKind(kind_name));
  Json params = spec::WithDefaults(kind->params, given);
  for (const auto& [name, value] : given.items()) {
    if (params.contains(name)) continue;
    return Invalid("this version of cairn knows no parameter '", name, "' of ", kind_name,
                   "; run the job with the version that wrote its file");
  }
  return params;
}

absl::Status RunKind(Job& job, const std::map<std::string, Runner>& runners) {
  const auto runner = runners.find(job.kind());
  if (runner == runners.end()) {
    return Invalid("this program does not run jobs of kind '", job.kind(),
                   "'; a new kind needs a line in worker/toolkit/tasks/tasks.h");
  }
  try {
    return runner->second(job);
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

}  // namespace

absl::StatusOr<Job> Job::Open(const fs::path& job_file) {
  CAIRN_ASSIGN_OR_RETURN(const std::string text, ReadFile(job_file));
  Job job;
  job.file_ = job_file;
  try {
    const Json file = Json::parse(text);
    if (file.at("format") != kJobFileFormat) {
      return Invalid(job_file.native(), " has format ", file["format"].dump(),
                     "; run it with the version of cairn that wrote it");
    }
    job.kind_ = file.at("kind");
    CAIRN_ASSIGN_OR_RETURN(job.params_, CompleteParams(job.kind_, file.at("params")));
    const Json needs = file.value("needs", Json::object());
    job.cpus_ = needs.value("cpu", 1);
    job.gpus_ = needs.value("gpu", 0);
  } catch (const Json::exception& error) {
    return Invalid(job_file.native(), " is not a job file: ", error.what());
  }
  if (const char* state = std::getenv("CAIRN_RESUME"); state != nullptr && *state != '\0') {
    job.resume_state_ = state;
  }
  if (const char* events = std::getenv("CAIRN_EVENTS"); events != nullptr && *events != '\0') {
    job.events_path_ = events;
    CAIRN_ASSIGN_OR_RETURN(job.events_, OpenFile(events, O_WRONLY | O_CREAT | O_APPEND));
  }
  return job;
}

absl::Status Job::Emit(const Json& event) {
  return events_.is_open() ? WriteAll(events_, formats::JsonLine(event), events_path_)
                           : absl::OkStatus();
}

absl::Status Job::ReportProgress(const Progress& progress) {
  Json event = {{"event", "progress"},
                {"done", progress.done},
                {"total", progress.total},
                {"unit", progress.unit}};
  if (progress.rate) event.update({{"rate", *progress.rate}, {"rate_unit", progress.rate_unit}});
  if (progress.seconds_left) event["seconds_left"] = *progress.seconds_left;
  if (const std::optional<Usage>& usage = progress.usage) {
    Json& own = event["usage"] = {{"data_wait", usage->data_wait}};
    if (usage->gpu_utilization) own["gpu_utilization"] = *usage->gpu_utilization;
    if (usage->gpu_memory_bytes) own["gpu_memory_bytes"] = *usage->gpu_memory_bytes;
    if (usage->audio_hours_per_hour) own["audio_hours_per_hour"] = *usage->audio_hours_per_hour;
  }
  return Emit(event);
}

absl::Status Job::ReportMetrics(int64_t step, const std::map<std::string, double>& values) {
  return EmitPoints("metric", step, values);
}

absl::Status Job::ReportUpdateMetrics(int64_t update, const std::map<std::string, double>& values) {
  return EmitPoints("update_metric", update, values);
}

absl::Status Job::EmitPoints(const char* type, int64_t step,
                             const std::map<std::string, double>& values) {
  Json event = {{"event", type}, {"step", step}, {"values", Json::object()}};
  for (const auto& [name, value] : values) {
    event["values"][name] = std::isfinite(value) ? Json(value) : Json(ShortestText(value));
  }
  return Emit(event);
}

absl::Status Job::ReportValue(std::string_view output, const Json& value) {
  // JSON has no such numbers, and would store null as if it were a result.
  if (value.is_number_float() && !std::isfinite(value.get<double>())) {
    return Invalid("the value '", output, "' came out as ", value.get<double>(),
                   ", which is no finite number; check the job's inputs");
  }
  if (!events_.is_open())
    std::fputs(absl::StrCat(output, " = ", formats::JsonLine(value)).c_str(), stdout);
  return Emit({{"event", "value"}, {"output", output}, {"value", value}});
}

absl::Status Job::Publish(std::string_view output, const fs::path& path) {
  return Emit({{"event", "publish"}, {"output", output}, {"path", path.native()}});
}

absl::Status Job::SaveResumeState(const fs::path& path) {
  if (!events_.is_open()) return RemoveAll(path);  // Nobody would take it.
  return Emit({{"event", "resume"}, {"path", path.native()}, {"move", true}});
}

absl::Status Job::PassTo(std::string_view program) const {
  const fs::path path = ProgramFolder() / program;
  std::fflush(stdout);
  execl(path.c_str(), path.c_str(), file_.c_str(), nullptr);
  return FileError(errno, "run", path);
}

int Job::Fail(std::string_view message) {
  std::fprintf(stderr, "error: %s\n", std::string(message).c_str());
  Emit({{"event", "error"}, {"message", message}}).IgnoreError();
  return 1;
}

int Main(int argc, char** argv, const std::map<std::string, Runner>& runners) {
  if (argc != 2 || argv[1][0] == '-') {
    std::fprintf(stderr, "usage: %s JOB_FILE\nRuns a built-in job in the current folder.\n",
                 argv[0]);
    return 2;
  }
  std::setvbuf(stdout, nullptr, _IOLBF, 0);     // The log is a file, and people follow it.
  setenv("CAIRN_JOB", argv[1], /*replace=*/1);  // For its children, in a run by hand.
  absl::StatusOr<Job> job = Job::Open(argv[1]);
  if (!job.ok()) {
    std::fprintf(stderr, "error: %s\n", std::string(job.status().message()).c_str());
    return 1;
  }
  const absl::Status status = RunKind(*job, runners);
  return status.ok() ? 0 : job->Fail(status.message());
}

}  // namespace cairn::job
