#include "worker/agent/events.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "proto/spec/event_lines.h"
#include "proto/spec/names.h"
#include "worker/agent/launch.h"
#include "worker/agent/hooks/protocol.h"

namespace cairn::worker {
namespace {

using spec::EventNumber;
using spec::EventText;
using spec::kLongestEventLine;
using spec::ParseEventLine;
using Json = nlohmann::json;

constexpr size_t kMostValueBytes = 16 << 20;
constexpr int kMostWarnings = 10;

v1::Progress ReadProgress(const Json& event) {
  const auto finite = [&](const char* key) -> std::optional<double> {
    if (!event.contains(key) || event[key].is_null() || !std::isfinite(EventNumber(event[key])))
      return {};
    return EventNumber(event[key]);
  };
  v1::Progress progress;
  progress.set_done(finite("done").value_or(0));
  progress.set_total(finite("total").value_or(0));
  if (const auto rate = finite("rate")) progress.set_rate(*rate);
  if (const auto seconds = finite("seconds_left")) progress.set_seconds_left(*seconds);
  progress.set_unit(EventText(event.value("unit", Json(""))));
  progress.set_rate_unit(EventText(event.value("rate_unit", Json(""))));
  progress.set_message(EventText(event.value("message", Json(""))));
  return progress;
}

// Null and NaN stand for a figure that the job does not know.
absl::StatusOr<v1::Usage> ReadUsage(const Json& figures) {
  constexpr double kLargest = 1e18;
  v1::Usage usage;
  for (const auto& [name, figure] : figures.get_ref<const Json::object_t&>()) {
    const auto* field = v1::Usage::descriptor()->FindFieldByName(name);
    if (field == nullptr) {
      return Invalid("usage has no '", EventText(name), "'; ",
                     Suggest(name, {"gpu_utilization", "gpu_memory_bytes", "data_wait",
                                    "audio_hours_per_hour"}));
    }
    if (figure.is_null() || std::isnan(EventNumber(figure))) continue;
    const double number = EventNumber(figure);
    const bool is_share = name == "gpu_utilization" || name == "data_wait";
    if (number < 0 || number > (is_share ? 1 : kLargest)) {
      return Invalid("usage.", name, " is ", number, ", but must be ",
                     is_share ? "a share from 0 to 1" : "from 0 to 1e18");
    }
    if (name == "gpu_memory_bytes") {
      usage.set_gpu_memory_bytes(std::llround(number));
    } else {
      v1::Usage::GetReflection()->SetDouble(&usage, field, number);
    }
  }
  return usage;
}

bool IsFileOutput(const v1::Assignment& job, const std::string& name) {
  return std::ranges::any_of(job.outputs(), [&](const v1::ExpectedOutput& output) {
    return output.name() == name && !output.path().empty();
  });
}

}  // namespace

EventReader::~EventReader() {
  if (confirmed_ > 0) unlink(taken_.c_str());
}

absl::Status EventReader::Confirm() {
  // Each new process of the job reads the events from the last confirmation on.
  constexpr int64_t kMostUnconfirmed = 1 << 18;
  if (MayShareFiles(job_) || (!is_awaited_ && offset_ - confirmed_ < kMostUnconfirmed)) {
    return absl::OkStatus();
  }
  CAIRN_ASSIGN_OR_RETURN(const Descriptor file, OpenFile(taken_, O_WRONLY | O_CREAT));
  if (ftruncate(file.get(), offset_) != 0) return FileError(errno, "write", taken_);
  confirmed_ = offset_;
  is_awaited_ = false;
  return absl::OkStatus();
}

absl::StatusOr<bool> EventReader::Read(v1::Report& report, bool ended) {
  absl::StatusOr<std::string> piece = ReadRange(events_, offset_, kLongestEventLine);
  if (absl::IsUnavailable(piece.status())) return true;
  CAIRN_RETURN_IF_ERROR(piece.status());
  if (struct stat status{}; !piece->empty() && stat(events_.c_str(), &status) == 0) {
    written_ = status.st_mtim;
  }
  is_awaited_ |= std::ranges::any_of(hooks::kHandoverWords, [&](const char* word) {
    return piece->find(word) != std::string::npos;
  });
  const bool more = piece->size() == kLongestEventLine;
  if (ended && !more && !piece->empty() && piece->back() != '\n') *piece += '\n';
  std::string_view rest = *piece;
  for (size_t end = 0; (end = rest.find('\n')) != std::string_view::npos;
       rest.remove_prefix(end + 1)) {
    ++line_number_;
    offset_ += static_cast<int64_t>(end) + 1;
    if (std::exchange(in_long_line_, false)) {
      Warn("it is longer than 1 MiB");
    } else {
      CAIRN_RETURN_IF_ERROR(TakeLine(rest.substr(0, end), report));
    }
  }
  if (rest.size() == kLongestEventLine) {
    in_long_line_ = true;
    offset_ += kLongestEventLine;
  }
  KeepResumeState(report);
  const absl::Status confirmed = ended ? absl::OkStatus() : Confirm();
  if (absl::IsUnavailable(confirmed)) return true;
  CAIRN_RETURN_IF_ERROR(confirmed);
  return more;
}

absl::Status EventReader::TakeLine(std::string_view line, v1::Report& report) {
  if (absl::StripAsciiWhitespace(line).empty()) return absl::OkStatus();
  const Json event = ParseEventLine(line);
  try {
    if (event.is_object()) return TakeEvent(event, report);
    Warn("it is not a JSON object");
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    Warn(what.substr(what.find(' ') + 1));
  }
  // If the line was meant to replace a value, the earlier one must not pass for the last.
  std::erase_if(values_, [&](const auto& value) {
    const bool is_meant = absl::StrContains(line, "value") && !absl::StrContains(line, "metric") &&
                          absl::StrContains(line, value.first);
    if (is_meant) value_bytes_ -= value.second.size();
    return is_meant;
  });
  return absl::OkStatus();
}

absl::Status EventReader::TakeEvent(const Json& event, v1::Report& report) {
  const std::string type = EventText(event.at("event"));
  if (type == "progress") {
    v1::Progress progress = ReadProgress(event);
    if (const auto figures = event.find("usage"); figures != event.end() && !figures->is_null()) {
      absl::StatusOr<v1::Usage> usage = ReadUsage(*figures);
      if (!usage.ok()) {
        Warn(usage.status().message());
        return absl::OkStatus();
      }
      usage_ = *std::move(usage);
    }
    *report.mutable_progress() = std::move(progress);
  } else if (type == "metric" || type == "update_metric") {
    const std::optional<spec::Metric> metric = spec::ReadMetric(event);
    if (!metric) {
      Warn("its step is not a number that fits 64 bits");
      return absl::OkStatus();
    }
    for (const auto& [curve, value] : metric->values) {
      v1::Point& point = *report.add_points();
      point.set_curve(curve);
      point.set_step(metric->step);
      point.set_value(value);
    }
  } else if (type == "publish") {
    const std::string name = event.at("output");
    return WithContext(Publish(name, event.at("path"), report),
                       absl::StrCat("cannot publish '", name, "'"));
  } else if (type == "resume") {
    const std::string path = event.at("path");
    const bool move = event.value("move", false);
    if (move_resume_) KeepResumeState(report);
    resume_path_ = path;
    move_resume_ = move;
  } else if (type == "value") {
    const std::string name = event.at("output");
    CAIRN_RETURN_IF_ERROR(spec::CheckName(name, "output"));
    if (IsFileOutput(job_, name))
      return Invalid("'", name, "' is declared as a file, not as a value");
    std::string json = event.at("value").dump();
    const auto [entry, is_new] = values_.try_emplace(name);
    value_bytes_ += json.size() - entry->second.size() + (is_new ? name.size() + 100 : 0);
    entry->second = std::move(json);
    if (value_bytes_ > kMostValueBytes)
      return Invalid("its values take more than 16 MiB; write a file instead");
  } else if (type == "error") {
    if (event.value("fatal", false)) return Invalid(EventText(event.at("message")));
  } else {
    Warn(
        absl::StrCat("there is no event '", type, "'; ",
                     Suggest(type, {"progress", "metric", "value", "publish", "resume", "error"})));
  }
  return absl::OkStatus();
}

absl::Status EventReader::Publish(const std::string& name, const std::string& path,
                                  v1::Report& report) {
  const size_t dot = name.find('.');
  if (dot == std::string::npos ? !IsFileOutput(job_, name)
                               : std::ranges::count(job_.parts(), name.substr(0, dot)) == 0) {
    return Invalid("declare it under `outputs`, or under `parts` and publish it as NAME.KEY");
  }
  if (dot != std::string::npos)
    CAIRN_RETURN_IF_ERROR(spec::CheckName(name.substr(dot + 1), "part"));
  CAIRN_ASSIGN_OR_RETURN(v1::Output output, keeper_.Publish(name, path, written_));
  *report.add_published() = std::move(output);
  return absl::OkStatus();
}

// The job is better off going on with an older state behind it than being stopped.
void EventReader::KeepResumeState(v1::Report& report) {
  if (resume_path_.empty()) return;
  absl::StatusOr<v1::Output> state =
      keeper_.KeepResumeState(std::exchange(resume_path_, ""), std::exchange(move_resume_, false));
  if (state.ok()) {
    if (report.has_resume()) keeper_.DropResumeState(report.resume().path());
    *report.mutable_resume() = *std::move(state);
  } else {
    Warn(state.status().message());
  }
}

void EventReader::Warn(std::string_view problem) {
  if (++warnings_ > kMostWarnings) return;
  const absl::StatusOr<Descriptor> log = OpenFile(log_, O_WRONLY | O_APPEND);
  if (!log.ok()) return;
  WriteAll(*log,
           absl::StrCat("cairn: skipped line ", line_number_, " of $CAIRN_EVENTS: ", problem,
                        warnings_ == kMostWarnings ? " (further ones are not noted)\n" : "\n"),
           log_)
      .IgnoreError();
}

std::string LastError(const fs::path& events) {
  constexpr int64_t kLookBack = 1 << 16;
  std::error_code ignored;
  const auto size = static_cast<int64_t>(fs::file_size(events, ignored));
  const std::string tail =
      ReadRange(events, std::max<int64_t>(size - kLookBack, 0), kLookBack).value_or("");
  std::string message;
  for (const std::string_view line : absl::StrSplit(tail, '\n')) {
    const Json event = ParseEventLine(line);
    if (event.is_object() && event.value("event", Json()) == "error" &&
        event.value("message", Json()).is_string()) {
      message = EventText(event["message"]);
    }
  }
  return message;
}

std::set<std::string> ReportedValues(const fs::path& events) {
  std::set<std::string> names;
  const std::string text = ReadFile(events).value_or("");
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    Json event = ParseEventLine(line);
    if (event.is_object() && event["event"] == "value" && event["output"].is_string() &&
        event.contains("value")) {
      names.insert(event["output"].get<std::string>());
    }
  }
  return names;
}

}  // namespace cairn::worker
