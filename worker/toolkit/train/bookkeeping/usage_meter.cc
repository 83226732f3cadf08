#include "worker/toolkit/train/bookkeeping/usage_meter.h"

#include <dlfcn.h>

#include <array>

#include "absl/strings/str_format.h"

namespace cairn::train {
namespace {

// NVML comes with the driver, and each of its calls returns 0 on success. It has no figure for a
// slice of a card.
std::function<std::optional<double>()> UtilizationOf(const std::string& uuid) {
  void* library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  if (library == nullptr) return nullptr;
  const auto call = [library](const char* name, auto... arguments) {
    const auto function = reinterpret_cast<int (*)(decltype(arguments)...)>(dlsym(library, name));
    return function != nullptr && function(arguments...) == 0;
  };
  void* card = nullptr;
  if (!call("nvmlInit_v2") || !call("nvmlDeviceGetHandleByUUID", uuid.c_str(), &card))
    return nullptr;
  return [call, card]() -> std::optional<double> {
    std::array<unsigned, 2> percent_of_cores_and_memory{};
    if (!call("nvmlDeviceGetUtilizationRates", card, percent_of_cores_and_memory.data()))
      return std::nullopt;
    return percent_of_cores_and_memory[0] / 100.0;
  };
}

}  // namespace

UsageMeter::UsageMeter(std::optional<GpuProbes> gpu, std::optional<double> frame_seconds)
    : gpu_(std::move(gpu)),
      frame_seconds_(frame_seconds),
      read_utilization_(gpu_ ? UtilizationOf(gpu_->uuid) : nullptr) {}

void UsageMeter::Restart() { sums_ = {}; }

void UsageMeter::AddStep(int64_t frames, double seconds_waited) {
  sums_.frames += frames;
  sums_.seconds_waited += seconds_waited;
}

job::Usage UsageMeter::Measure() {
  const double seconds = std::chrono::duration<double>(Clock::now() - sums_.start).count();
  job::Usage usage{.data_wait = std::min(sums_.seconds_waited / seconds, 1.0)};
  if (frame_seconds_) usage.audio_hours_per_hour = sums_.frames * *frame_seconds_ / seconds;
  if (gpu_) usage.gpu_memory_bytes = gpu_->memory_bytes();
  if (const auto sample = read_utilization_ ? read_utilization_() : std::nullopt) {
    sums_.utilization += *sample;
    ++sums_.samples;
  }
  if (sums_.samples > 0) usage.gpu_utilization = sums_.utilization / sums_.samples;
  return usage;
}

std::string UsageText(const job::Usage& usage) {
  std::string text;
  if (usage.gpu_utilization)
    absl::StrAppendFormat(&text, "GPU %.0f%% busy, ", 100 * *usage.gpu_utilization);
  if (usage.gpu_memory_bytes)
    absl::StrAppendFormat(&text, "%.1f GiB of GPU memory, ", *usage.gpu_memory_bytes / 0x1p30);
  absl::StrAppendFormat(&text, "%.0f%% waiting for data", 100 * usage.data_wait);
  if (usage.audio_hours_per_hour)
    absl::StrAppendFormat(&text, ", %.1f hours of audio an hour", *usage.audio_hours_per_hour);
  return text;
}

}  // namespace cairn::train
