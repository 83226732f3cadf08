// Reads the lines that a job appends to $CAIRN_EVENTS (docs/writing/jobs.md).
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cairn::spec {

inline constexpr size_t kLongestEventLine = 1 << 20;

// Gives a discarded value for what cannot be read.
nlohmann::json ParseEventLine(std::string_view line);

// EventText, EventNumber and ReadMetric throw nlohmann::json::exception for a field of the wrong
// type.

// The text as valid UTF-8, cut to a length that can be shown.
std::string EventText(const nlohmann::json& text);
// The value may also be text that spells a number, as in "nan".
double EventNumber(const nlohmann::json& value);

struct Metric {
  int64_t step = 0;
  std::vector<std::pair<std::string, double>> values;  // By curve.
};
// None if its step does not fit 64 bits.
std::optional<Metric> ReadMetric(const nlohmann::json& event);

struct Curves {
  std::map<std::pair<std::string, int64_t>, double> points;  // By curve and step.
  std::string step_unit;
};
// Adds what a whole file of events says of curves. What cannot be read is passed over, as it was
// while the job ran.
void ReadCurves(const std::filesystem::path& events, Curves& curves);

}  // namespace cairn::spec
