#include "proto/spec/job/settings.h"

#include <algorithm>
#include <iterator>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "base/units.h"

namespace cairn::spec {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Settings, cpu, memory_bytes, gpu, gpu_memory_bytes,
                                                nodes, time_ms, silence_ms, labels, retries,
                                                priority, min_time_ms, checkpoints, gpu_share,
                                                stage, staged_inputs)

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
                   .checkpoints = a.checkpoints || b.checkpoints,
                   .stage = a.stage || b.stage};
  // A name that asks for no GPU has no opinion of its share.
  both.gpu_share = a.gpu == 0   ? b.gpu_share
                   : b.gpu == 0 ? a.gpu_share
                                : std::max(a.gpu_share, b.gpu_share);
  std::ranges::set_union(a.staged_inputs, b.staged_inputs, std::back_inserter(both.staged_inputs));
  // A worker that suits either name would do, but a list of labels cannot say "or". So it needs all
  // of them.
  std::ranges::set_union(a.labels, b.labels, std::back_inserter(both.labels));
  return both;
}

// Error correction and the firmware take up to 8%: a T4 of 16 GB reports as little as 15,109 MiB.
// So a card counts as the next multiple of 4 GiB if it is that close, and otherwise as the next
// whole GiB. A card of 11 GB is 8.3% short of 12.
bool GpuHasMemory(int64_t card_bytes, int64_t wanted_bytes) {
  constexpr int64_t kGiB = int64_t{1} << 30;
  const auto rounded_up = [&](int64_t step) { return (card_bytes + step - 1) / step * step; };
  const int64_t usual_size = rounded_up(4 * kGiB);
  return wanted_bytes <= (card_bytes >= usual_size / 100 * 92 ? usual_size : rounded_up(kGiB));
}

std::string DescribeResources(const Settings& settings) {
  std::string text = absl::StrCat(settings.cpu, " cpu");
  if (settings.memory_bytes > 0) absl::StrAppend(&text, ", ", FormatBytes(settings.memory_bytes));
  if (settings.gpu > 0) {
    const double cards =
        static_cast<double>(settings.gpu) * settings.gpu_share / Settings::kWholeGpu;
    absl::StrAppend(&text, ", ", cards, " GPU");
  }
  if (settings.gpu_memory_bytes > 0) {
    absl::StrAppend(&text, " of ", FormatBytes(settings.gpu_memory_bytes));
  }
  for (const std::string& label : settings.labels) absl::StrAppend(&text, ", label ", label);
  if (settings.nodes > 1) absl::StrAppend(&text, " on each of ", settings.nodes, " nodes");
  return text;
}

}  // namespace cairn::spec
