#include "client/cli/console/wording.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/display.h"
#include "base/text.h"
#include "base/units.h"
#include "client/cli/console/histogram.h"
#include "client/cli/console/terminal.h"

namespace cairn::cli {
namespace {

Style StyleOf(v1::JobState state) {
  switch (state) {
    case v1::JOB_STATE_DONE:
      return Style::kGreen;
    case v1::JOB_STATE_FAILED:
      return Style::kRed;
    case v1::JOB_STATE_NEW:
    case v1::JOB_STATE_RUNNING:
      return Style::kCyan;
    case v1::JOB_STATE_BLOCKED:
    case v1::JOB_STATE_CANCELLED:
    case v1::JOB_STATE_HELD:
      return Style::kYellow;
    default:
      return Style::kPlain;
  }
}

std::string JoinParts(std::vector<std::string> parts) {
  std::erase(parts, "");
  return absl::StrJoin(parts, "  ");
}

std::string Steps(double count) {
  return absl::StrFormat("%.*f", count == std::floor(count) ? 0 : 1, std::floor(count * 10) / 10);
}

// A list or a map with its numbers rounded, or only its size if it is a long one of lists or maps.
std::string InBrief(std::string_view json) {
  auto value = nlohmann::json::parse(json, nullptr, /*allow_exceptions=*/false);
  if (!value.is_structured()) return std::string(json);
  for (auto& item : value) {
    if (item.is_structured()) {
      if (json.size() <= 80) return std::string(json);
      return absl::StrCat(json.substr(0, 1), value.size(),
                          value.size() == 1 ? " entry" : " entries", json.substr(json.size() - 1));
    }
    if (item.is_number_float())
      item = ParseFloat(FormatNumber(item.get<double>())).value_or(item.get<double>());
  }
  return value.dump();
}

}  // namespace

std::string EnumWord(const google::protobuf::EnumValueDescriptor& value) {
  const size_t prefix = value.type()->value(0)->name().rfind("UNSPECIFIED");
  return absl::AsciiStrToLower(value.name().substr(prefix));
}

std::string StateWord(v1::JobState state) {
  const auto* value = v1::JobState_descriptor()->FindValueByNumber(state);
  return value == nullptr ? "unknown" : EnumWord(*value);
}

std::string PaintedState(v1::JobState state) { return Paint(StateWord(state), StyleOf(state)); }

std::string OutcomeWords(v1::Outcome outcome) {
  if (outcome == v1::OUTCOME_UNSPECIFIED) return "running";
  if (outcome == v1::OUTCOME_GPU_FAULT) return "GPU fault";
  const auto* value = v1::Outcome_descriptor()->FindValueByNumber(outcome);
  return value == nullptr ? "unknown" : absl::StrReplaceAll(EnumWord(*value), {{"_", " "}});
}

uint64_t CountOf(const Counts& counts, std::initializer_list<v1::JobState> states) {
  uint64_t sum = 0;
  for (const v1::StateCount& count : counts) {
    if (std::ranges::count(states, count.state()) > 0) sum += count.count();
  }
  return sum;
}

uint64_t TotalOf(const Counts& counts) {
  uint64_t sum = 0;
  for (const v1::StateCount& count : counts) sum += count.count();
  return sum;
}

std::string Plural(uint64_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

std::string DescribeCounts(const Counts& counts) {
  std::vector<std::string> parts;
  for (const v1::JobState state :
       {v1::JOB_STATE_DONE, v1::JOB_STATE_RUNNING, v1::JOB_STATE_READY, v1::JOB_STATE_WAITING,
        v1::JOB_STATE_NEW, v1::JOB_STATE_HELD, v1::JOB_STATE_FAILED, v1::JOB_STATE_BLOCKED,
        v1::JOB_STATE_CANCELLED}) {
    if (const uint64_t count = CountOf(counts, {state}); count > 0) {
      parts.push_back(Paint(absl::StrCat(count, " ", StateWord(state)), StyleOf(state)));
    }
  }
  if (parts.empty()) return "no jobs";
  return absl::StrCat(Plural(TotalOf(counts), "job"), ": ", absl::StrJoin(parts, ", "));
}

std::string AddressOf(const v1::JobSummary& job) {
  return job.name().empty() ? job.id() : absl::StrCat(job.experiment(), "/", job.name());
}

std::string NameOf(const v1::JobSummary& job, bool with_experiment) {
  if (job.name().empty()) return ShortId(job.id());
  return Printable(with_experiment ? AddressOf(job) : job.name());
}

std::string ShortId(std::string_view id) { return Printable(id.substr(0, 12)); }

std::string DescribeProgress(const v1::Progress& progress) {
  std::vector<std::string> parts;
  if (progress.done() > 0 || progress.total() > 0) {
    parts.push_back(absl::StrCat(Printable(progress.unit()), progress.unit().empty() ? "" : " ",
                                 Steps(progress.done()),
                                 progress.total() > 0 ? "/" + Steps(progress.total()) : ""));
  }
  if (progress.has_rate()) {
    parts.push_back(absl::StrCat(FormatNumber(progress.rate(), 3),
                                 progress.rate_unit().empty() ? "/s" : " ",
                                 Printable(progress.rate_unit())));
  }
  if (progress.has_seconds_left() && progress.seconds_left() >= 0 &&
      progress.seconds_left() < 1e10) {
    parts.push_back(FormatSeconds(progress.seconds_left()) + " left");
  }
  parts.push_back(Shorten(Printable(progress.message()), 200));
  return JoinParts(std::move(parts));
}

std::string DescribeUsage(const v1::Usage& usage) {
  const auto percent = [](double share) { return absl::StrCat(std::lround(100 * share), "%"); };
  std::vector<std::string> parts;
  if (usage.has_gpu_utilization()) {
    parts.push_back("GPU " + percent(usage.gpu_utilization()) + " busy");
  }
  if (usage.has_gpu_memory_bytes()) {
    parts.push_back(FormatBytes(static_cast<int64_t>(usage.gpu_memory_bytes())) + " of GPU memory");
  }
  if (usage.has_data_wait()) parts.push_back(percent(usage.data_wait()) + " waiting for data");
  if (usage.has_audio_hours_per_hour()) {
    parts.push_back(FormatNumber(usage.audio_hours_per_hour(), 3) + " hours of audio per hour");
  }
  return absl::StrJoin(parts, ", ");
}

// `used_share` also counts the jobs of another worker that offers the same card.
std::string DescribeGpusInUse(const v1::WorkerSummary& worker) {
  const auto& gpus = worker.resources().gpus();
  double used = 0;
  for (const v1::Gpu& gpu : gpus) {
    if (std::ranges::count(worker.used_gpus(), gpu.id()) > 0) used += gpu.used_share();
  }
  return gpus.empty() ? "" : absl::StrCat(used, "/", gpus.size());
}

std::string DescribeWarning(const v1::JobSummary& job) {
  return job.warning().empty() ? "" : Paint(Printable(job.warning()), Style::kYellow);
}

std::string DescribePoints(const google::protobuf::RepeatedPtrField<v1::Point>& points) {
  std::vector<std::string> parts;
  for (const v1::Point& point : points) {
    // The line is short, and most trainings leave no sequence out.
    if (point.curve().ends_with("_left_out") && point.value() == 0) continue;
    parts.push_back(absl::StrCat(Printable(point.curve()), " ", FormatNumber(point.value())));
  }
  return absl::StrJoin(parts, "  ");
}

std::string DescribeRunning(const v1::JobSummary& job) {
  return JoinParts({DescribeProgress(job.progress()), DescribePoints(job.latest())});
}

std::string DescribeValue(std::string_view json) {
  const std::optional<double> number = ParseFloat(json);
  if (number && json.find_first_of(".eE") != std::string_view::npos) return FormatNumber(*number);
  if (json.find('\\') != std::string_view::npos) return Shorten(Printable(json), 80);
  const std::string brief = InBrief(json);
  return Shorten(Printable(absl::StrReplaceAll(brief, {{"\":", "="}, {"\"", ""}})), 80);
}

std::string DescribeValues(const v1::JobSummary& job) {
  std::vector<std::string> parts;
  // A line may be cut short, so single numbers come first.
  std::vector<v1::Output> values(job.values().begin(), job.values().end());
  std::ranges::stable_partition(
      values, [](const v1::Output& value) { return value.json().find_first_of("{[") != 0; });
  for (const v1::Output& value : values) {
    if (!DrawHistogram(value.json()).empty()) continue;  // Only `info` has room for it.
    parts.push_back(absl::StrCat(Printable(value.name()), " ",
                                 Paint(DescribeValue(value.json()), Style::kBold)));
  }
  return absl::StrJoin(parts, "  ");
}

void WarnOf(const Notes& notes) {
  for (const std::string& note : notes) Warn("note: " + note);
}

}  // namespace cairn::cli
