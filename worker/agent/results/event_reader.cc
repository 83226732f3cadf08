#include "worker/agent/results/event_reader.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "proto/spec/event_lines.h"
#include "proto/spec/names.h"
#include "worker/agent/common/assignment.h"
#include "worker/agent/hooks/protocol.h"

namespace cairn::worker {
namespace {

using spec::kLongestEventLine;

constexpr size_t kMostValueBytes = 16 << 20;
constexpr int kMostWarnings = 10;

bool IsFileOutput(const v1::Assignment& job, const std::string& name) {
  return std::ranges::any_of(job.outputs(), [&](const v1::ExpectedOutput& output) {
    return output.name() == name && !output.path().empty();
  });
}

}  // namespace

EventReader::~EventReader() {
  if (confirmed_ > 0) unlink(taken_.c_str());
}

// Tells the job's hooks how far the events have been dealt with, by making `taken_` that long.
absl::Status EventReader::Confirm() {
  // Each new process of the job searches the events after the last confirmation for files that are
  // being handed over. So one is given now and then even if nobody waits for it.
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
  Event event = ParseEvent(line);
  if (auto* progress = std::get_if<ProgressEvent>(&event)) {
    if (progress->usage) usage_ = std::move(progress->usage);
    *report.mutable_progress() = std::move(progress->progress);
  } else if (const auto* metric = std::get_if<spec::Metric>(&event)) {
    for (const auto& [curve, number] : metric->values) {
      v1::Point& point = *report.add_points();
      point.set_curve(curve);
      point.set_step(metric->step);
      point.set_value(number);
    }
  } else if (const auto* publish = std::get_if<PublishEvent>(&event)) {
    return WithContext(Publish(publish->output, publish->path, report),
                       absl::StrCat("cannot publish '", publish->output, "'"));
  } else if (const auto* resume = std::get_if<ResumeEvent>(&event)) {
    // The job counts on a state that it asked to have moved being gone from its folder.
    if (resume_.move) KeepResumeState(report);
    resume_ = *resume;
  } else if (auto* value = std::get_if<ValueEvent>(&event)) {
    return TakeValue(std::move(*value), line);
  } else if (const auto* error = std::get_if<FatalErrorEvent>(&event)) {
    return Invalid(error->message);
  } else if (const auto* skipped = std::get_if<SkippedLine>(&event)) {
    Warn(skipped->problem);
    if (skipped->is_malformed) ForgetValuesNamedIn(line);
  }
  return absl::OkStatus();
}

absl::Status EventReader::TakeValue(ValueEvent value, std::string_view line) {
  constexpr size_t kBytesForEachEntry = 100;
  const std::string& name = value.output;
  CAIRN_RETURN_IF_ERROR(spec::CheckName(name, "output"));
  if (IsFileOutput(job_, name))
    return Invalid("'", name, "' is declared as a file, not as a value");
  if (!value.json) {
    Warn("key 'value' not found");
    ForgetValuesNamedIn(line);
    return absl::OkStatus();
  }
  const auto [entry, is_new] = values_.try_emplace(name);
  value_bytes_ +=
      value.json->size() - entry->second.size() + (is_new ? name.size() + kBytesForEachEntry : 0);
  entry->second = *std::move(value.json);
  if (value_bytes_ > kMostValueBytes)
    return Invalid("its values take more than 16 MiB; write a file instead");
  return absl::OkStatus();
}

// A malformed line may have been meant to replace a value, and the earlier value must then not pass
// for the job's last.
void EventReader::ForgetValuesNamedIn(std::string_view line) {
  if (!absl::StrContains(line, "value") || absl::StrContains(line, "metric")) return;
  std::erase_if(values_, [&](const auto& value) {
    const bool is_meant = absl::StrContains(line, value.first);
    if (is_meant) value_bytes_ -= value.second.size();
    return is_meant;
  });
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

// A state that cannot be kept is only noted in the log. The job is better off going on with an
// older state to fall back on than being stopped.
void EventReader::KeepResumeState(v1::Report& report) {
  if (resume_.path.empty()) return;
  const ResumeEvent resume = std::exchange(resume_, {});
  absl::StatusOr<v1::Output> state = keeper_.KeepResumeState(resume.path, resume.move);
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
    if (std::optional<std::string> found = ErrorMessageIn(line)) message = *std::move(found);
  }
  return message;
}

std::set<std::string> ReportedValues(const fs::path& events) {
  std::set<std::string> names;
  const std::string text = ReadFile(events).value_or("");
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    const Event event = ParseEvent(line);
    const auto* value = std::get_if<ValueEvent>(&event);
    if (value != nullptr && value->json) names.insert(value->output);
  }
  return names;
}

}  // namespace cairn::worker
