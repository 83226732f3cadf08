// Log-mel features: Hann window, power spectrum, triangular filters on HTK's mel scale, natural
// logarithm. Frames start at sample 0, and the samples after the last whole frame are dropped.
#pragma once

#include <complex>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"

namespace cairn::data {

struct LogMelOptions {
  int sample_rate;
  int num_mels;
  double window;  // In seconds.
  double hop;
  double min_frequency = 0;
  std::optional<double> max_frequency;
  bool remove_mean = false;  // Over each utterance.
  bool remove_variance = false;
};

// Any thread may compute.
class LogMel {
 public:
  static absl::StatusOr<LogMel> Create(const LogMelOptions& options);

  // num_mels values for each frame. Audio shorter than a window is padded to one.
  std::vector<float> Compute(std::span<const float> samples) const;

 private:
  struct Filter {
    size_t first_bin = 0;
    std::vector<double> weights;
  };

  explicit LogMel(const LogMelOptions& options) : options_(options) {}
  void PowerSpectrum(std::span<const float> samples, std::span<std::complex<double>> scratch,
                     std::span<double> power) const;
  void Normalize(std::span<float> features) const;

  LogMelOptions options_;
  size_t hop_ = 0;
  std::vector<double> window_;
  std::vector<std::complex<double>>
      roots_;                     // exp(-2 pi i k / N) for k < N / 2; N is the FFT's size.
  std::vector<size_t> reversed_;  // The numbers below N / 2, with their bits reversed.
  std::vector<Filter> filters_;
};

}  // namespace cairn::data
