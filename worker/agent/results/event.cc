#include "worker/agent/results/event.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "base/text.h"

namespace cairn::worker {
namespace {

using spec::EventNumber;
using spec::EventText;
using Json = nlohmann::json;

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

Event ReadProgressEvent(const Json& event) {
  ProgressEvent read = {.progress = ReadProgress(event)};
  if (const auto figures = event.find("usage"); figures != event.end() && !figures->is_null()) {
    absl::StatusOr<v1::Usage> usage = ReadUsage(*figures);
    if (!usage.ok()) return SkippedLine{std::string(usage.status().message())};
    read.usage = *std::move(usage);
  }
  return read;
}

// Throws Json::exception for a field that is missing or has the wrong type.
Event ReadEventObject(const Json& event) {
  const auto text = [&](const char* key) { return event.at(key).get<std::string>(); };
  const std::string type = EventText(event.at("event"));
  if (type == "progress") return ReadProgressEvent(event);
  if (type == "metric" || type == "update_metric") {
    if (std::optional<spec::Metric> metric = spec::ReadMetric(event)) return *std::move(metric);
    return SkippedLine{"its step is not a number that fits 64 bits"};
  }
  if (type == "publish") return PublishEvent{text("output"), text("path")};
  if (type == "resume") return ResumeEvent{text("path"), event.value("move", false)};
  if (type == "value") {
    ValueEvent value = {.output = text("output")};
    if (event.contains("value")) value.json = event["value"].dump();
    return value;
  }
  if (type == "error") {
    if (event.value("fatal", false)) return FatalErrorEvent{EventText(event.at("message"))};
    return std::monostate();
  }
  return SkippedLine{
      absl::StrCat("there is no event '", type, "'; ",
                   Suggest(type, {"progress", "metric", "value", "publish", "resume", "error"}))};
}

}  // namespace

Event ParseEvent(std::string_view line) {
  if (absl::StripAsciiWhitespace(line).empty()) return std::monostate();
  const Json event = spec::ParseEventLine(line);
  if (!event.is_object()) return SkippedLine{"it is not a JSON object", /*is_malformed=*/true};
  try {
    return ReadEventObject(event);
  } catch (const Json::exception& error) {
    // The first word is the library's own name for the error.
    const std::string what = error.what();
    return SkippedLine{what.substr(what.find(' ') + 1), /*is_malformed=*/true};
  }
}

std::optional<std::string> ErrorMessageIn(std::string_view line) {
  const Json event = spec::ParseEventLine(line);
  if (!event.is_object() || event.value("event", Json()) != "error" ||
      !event.value("message", Json()).is_string()) {
    return std::nullopt;
  }
  return EventText(event["message"]);
}

}  // namespace cairn::worker
