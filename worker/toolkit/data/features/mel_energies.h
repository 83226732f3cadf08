// The arithmetic of log-mel features, in float64 and for several frames at once. It has an FFT of
// its own; docs/performance.md gives the reason and the measurement.
#pragma once

#include <complex>
#include <cstdint>
#include <span>
#include <vector>

namespace cairn::data {

inline constexpr double kKaldiPreemphasis = 0.97;

// N is the FFT's size, a power of two that is no less than the window's.
struct MelTables {
  struct Filter {
    size_t first_bin = 0;
    std::vector<double> weights;
  };

  // In Kaldi's convention, frames are centred on their hops, the audio is mirrored at its ends, and
  // each frame loses its mean and is pre-emphasised.
  bool is_kaldi = false;
  double power_floor = 1e-10;
  int64_t hop = 0;
  std::vector<double> window;
  std::vector<std::complex<double>> roots;  // exp(-2 pi i k / N) for k < N / 2.
  std::vector<size_t> reversed;             // The numbers below N / 2, with their bits reversed.
  std::vector<Filter> filters;

  // Where the first frame starts. In Kaldi's convention that is before the audio.
  int64_t first_sample() const { return is_kaldi ? hop / 2 - std::ssize(window) / 2 : 0; }
};

// Fills `out` with whole frames. Unless they are mirrored, samples past the end count as zeros. The
// results have the same bits whatever vectors the processor has.
void LogEnergies(const MelTables& tables, std::span<const float> samples, std::span<float> out);

}  // namespace cairn::data
