#include "proto/spec/event_lines.h"

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/curves.h"
#include "base/text.h"

namespace cairn::spec {

// Python writes NaN and Infinity bare, which is not JSON; they are read as if they were quoted.
nlohmann::json ParseEventLine(std::string_view line) {
  constexpr int kDeepest = 100;
  std::string text;
  bool in_string = false;
  int depth = 0;
  for (size_t i = 0; i < line.size(); ++i) {
    const auto starts = [&](std::string_view word) { return line.substr(i).starts_with(word); };
    if (const size_t size = in_string             ? 0
                            : starts("NaN")       ? 3
                            : starts("Infinity")  ? 8
                            : starts("-Infinity") ? 9
                                                  : 0) {
      absl::StrAppend(&text, "\"", line.substr(i, size), "\"");
      i += size - 1;
      continue;
    }
    const char c = line[i];
    text += c;
    if (in_string && c == '\\' && i + 1 < line.size()) text += line[++i];
    if (c == '"') in_string = !in_string;
    if (!in_string) depth += int{c == '[' || c == '{'} - int{c == ']' || c == '}'};
    if (depth > kDeepest) return nlohmann::json::value_t::discarded;
  }
  return nlohmann::json::parse(ToValidUtf8(text), nullptr, /*allow_exceptions=*/false);
}

std::string EventText(const nlohmann::json& text) {
  constexpr size_t kLongestText = 2000;
  return ToValidUtf8(std::string_view(text.get_ref<const std::string&>()).substr(0, kLongestText));
}

double EventNumber(const nlohmann::json& value) {
  double number = 0;
  if (value.is_string() && absl::SimpleAtod(value.get_ref<const std::string&>(), &number))
    return number;
  return value.get<double>();
}

std::optional<Metric> ReadMetric(const nlohmann::json& event) {
  const std::string prefix(event.at("event") == "update_metric" ? kUpdateCurves : "");
  const double step = EventNumber(event.at("step"));
  if (std::isnan(step) || std::abs(step) >= 9e18) return std::nullopt;
  Metric metric = {std::llround(step)};
  for (const auto& [curve, value] : event.at("values").get_ref<const nlohmann::json::object_t&>()) {
    metric.values.emplace_back(prefix + EventText(curve), EventNumber(value));
  }
  return metric;
}

void ReadCurves(const std::filesystem::path& events, Curves& curves) {
  std::ifstream file(events);
  for (std::string line; std::getline(file, line);) {
    if (line.size() >= kLongestEventLine) continue;
    try {
      const nlohmann::json event = ParseEventLine(line);
      if (event.at("event") == "progress" && !event.value("unit", "").empty()) {
        curves.step_unit = EventText(event["unit"]);
      } else if (event["event"] == "metric" || event["event"] == "update_metric") {
        const Metric metric = ReadMetric(event).value_or(Metric());
        for (const auto& [curve, value] : metric.values)
          curves.points[{curve, metric.step}] = value;
      }
    } catch (const nlohmann::json::exception&) {
      continue;
    }
  }
}

}  // namespace cairn::spec
