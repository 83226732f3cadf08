#include "proto/spec/settings.h"

#include <algorithm>
#include <iterator>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "base/units.h"

namespace cairn::spec {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Settings, cpu, memory_bytes, gpu, gpu_memory_bytes,
                                                nodes, time_ms, silence_ms, labels, retries,
                                                priority, min_time_ms, checkpoints)

int64_t Settings::LeastTimeMs() const {
  if (min_time_ms == 0) return checkpoints ? 0 : time_ms;
  return time_ms == 0 ? min_time_ms : std::min(min_time_ms, time_ms);
}

std::string Settings::Serialize() const { return nlohmann::json(*this).dump(); }

Settings Settings::Parse(std::string_view text) { return nlohmann::json::parse(text); }

Settings Reconcile(const Settings& a, const Settings& b) {
  const auto looser = [](int64_t x, int64_t y) { return x == 0 || y == 0 ? 0 : std::max(x, y); };
  Settings both = {.cpu = std::max(a.cpu, b.cpu),
                   .memory_bytes = looser(a.memory_bytes, b.memory_bytes),
                   .gpu = std::max(a.gpu, b.gpu),
                   .gpu_memory_bytes = std::max(a.gpu_memory_bytes, b.gpu_memory_bytes),
                   .nodes = std::max(a.nodes, b.nodes),
                   .time_ms = looser(a.time_ms, b.time_ms),
                   .silence_ms = looser(a.silence_ms, b.silence_ms),
                   .retries = std::max(a.retries, b.retries),
                   .priority = std::max(a.priority, b.priority),
                   .min_time_ms = std::max(a.min_time_ms, b.min_time_ms),
                   .checkpoints = a.checkpoints || b.checkpoints};
  // Either name's workers will do, but one list can only say "all of these".
  std::ranges::set_union(a.labels, b.labels, std::back_inserter(both.labels));
  return both;
}

std::string DescribeResources(const Settings& settings) {
  std::string text = absl::StrCat(settings.cpu, " cpu");
  if (settings.memory_bytes > 0) absl::StrAppend(&text, ", ", FormatBytes(settings.memory_bytes));
  if (settings.gpu > 0) absl::StrAppend(&text, ", ", settings.gpu, " GPU");
  if (settings.gpu_memory_bytes > 0) {
    absl::StrAppend(&text, " of ", FormatBytes(settings.gpu_memory_bytes));
  }
  for (const std::string& label : settings.labels) absl::StrAppend(&text, ", label ", label);
  if (settings.nodes > 1) absl::StrAppend(&text, " on each of ", settings.nodes, " nodes");
  return text;
}

}  // namespace cairn::spec
