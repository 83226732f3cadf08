// Log-mel features: Hann window, power spectrum, triangular filters on HTK's mel scale, natural
// logarithm. Frames start at sample 0, and the samples after the last whole frame are dropped. With
// `is_kaldi` it computes Kaldi's filter bank instead, without dither and with snip-edges off.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/toolkit/data/features/mel_energies.h"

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
  bool is_kaldi = false;

  // From the parameters of `features`, or of the front end `log_mel`.
  static LogMelOptions Of(const auto& params) {
    using Normalize = decltype(params.normalize);
    return {static_cast<int>(params.sample_rate),
            static_cast<int>(params.num_mels),
            params.window,
            params.hop,
            params.min_frequency,
            params.max_frequency.value_or(params.sample_rate / 2.0),
            params.normalize != Normalize::kNone,
            params.normalize == Normalize::kMeanVariance,
            params.convention == decltype(params.convention)::kKaldi};
  }
};

// Any thread may compute.
class LogMel {
 public:
  // Added to the standard deviation before dividing by it.
  static constexpr double kDeviationFloor = 1e-5;

  static absl::StatusOr<LogMel> Create(const LogMelOptions& options);

  const MelTables& tables() const { return tables_; }
  // So many samples make the first frame, and each hop makes another. Fewer are padded.
  int64_t FirstFrameSamples() const;
  int64_t Frames(int64_t samples) const;
  // num_mels values for each frame.
  std::vector<float> Compute(std::span<const float> samples) const;
  void Compute(std::span<const float> samples, std::span<float> features) const;

 private:
  explicit LogMel(const LogMelOptions& options) : options_(options) {}

  LogMelOptions options_;
  MelTables tables_;
};

}  // namespace cairn::data
