#include "worker/toolkit/data/features/mel_energies.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/toolkit/data/features/mel_energies.cc"
#include <hwy/aligned_allocator.h>
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace cairn::data::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Each lane is a frame of its own.
using Lanes = hn::ScalableTag<double>;
using Reals = hn::Vec<Lanes>;
constexpr size_t kFrames = hn::MaxLanes(Lanes());

struct Complexes {
  Reals real;
  Reals imaginary;
};

HWY_INLINE Reals All(double value) { return hn::Set(Lanes(), value); }
HWY_INLINE Reals RealsAt(const double* array, size_t i) {
  return hn::Load(Lanes(), array + i * kFrames);
}
HWY_INLINE void Put(Reals value, double* array, size_t i) {
  hn::Store(value, Lanes(), array + i * kFrames);
}
HWY_INLINE Complexes ComplexesAt(const double* array, size_t i) {
  return {RealsAt(array, 2 * i), RealsAt(array, 2 * i + 1)};
}
HWY_INLINE Complexes Times(const Complexes& a, const std::complex<double>& root) {
  const Reals real = All(root.real()), imaginary = All(root.imag());
  return {a.real * real - a.imaginary * imaginary, a.real * imaginary + a.imaginary * real};
}

// Takes pairs of samples as complex numbers, in the order that the FFT starts from.
void PlaceWindows(const MelTables& tables, std::span<const float> samples, size_t first_frame,
                  double* pairs) {
  std::fill_n(pairs, 2 * tables.roots.size() * kFrames, 0.0);
  for (size_t lane = 0; lane < kFrames; ++lane) {
    const size_t start = std::min((first_frame + lane) * tables.hop, samples.size());
    const size_t width = std::min(tables.window.size(), samples.size() - start);
    for (size_t i = 0; i < width; ++i) {
      const size_t place = 2 * tables.reversed[i / 2] + i % 2;
      pairs[place * kFrames + lane] = samples[start + i] * tables.window[i];
    }
  }
}

// The same for Kaldi's frames.
void PlaceKaldiWindows(const MelTables& tables, std::span<const float> samples, size_t first_frame,
                       double* pairs) {
  std::fill_n(pairs, 2 * tables.roots.size() * kFrames, 0.0);
  if (samples.empty()) return;
  const int64_t count = std::ssize(samples);
  std::vector<double> frame(tables.window.size());
  for (size_t lane = 0; lane < kFrames; ++lane) {
    int64_t at = static_cast<int64_t>(first_frame + lane) * tables.hop + tables.first_sample();
    for (double& sample : frame) {
      int64_t place = std::max(at, -at - 1);
      if (place >= count)
        place = std::min(place % (2 * count), 2 * count - 1 - place % (2 * count));
      sample = samples[place];
      ++at;
    }
    const double mean =
        std::accumulate(frame.begin(), frame.end(), 0.0) / static_cast<double>(frame.size());
    for (size_t i = 0; i < frame.size(); ++i) {
      const double before = frame[i == 0 ? 0 : i - 1] - mean;
      pairs[(2 * tables.reversed[i / 2] + i % 2) * kFrames + lane] =
          (frame[i] - mean - kKaldiPreemphasis * before) * tables.window[i];
    }
  }
}

// A real FFT of size N, as a complex one of size N / 2 on those pairs.
void PowerSpectra(std::span<const std::complex<double>> roots, double* pairs, double* power) {
  const size_t half = roots.size();
  for (size_t span = 1, stride = half; span < half; span *= 2, stride /= 2) {
    for (size_t i = 0; i < span; ++i) {
      const std::complex<double> root = roots[i * stride];
      for (size_t at = i; at < half; at += 2 * span) {
        const Complexes even = ComplexesAt(pairs, at);
        const Complexes odd = Times(ComplexesAt(pairs, at + span), root);
        Put(even.real + odd.real, pairs, 2 * at);
        Put(even.imaginary + odd.imaginary, pairs, 2 * at + 1);
        Put(even.real - odd.real, pairs, 2 * (at + span));
        Put(even.imaginary - odd.imaginary, pairs, 2 * (at + span) + 1);
      }
    }
  }
  for (size_t k = 0; k < half; ++k) {
    const Complexes own = ComplexesAt(pairs, k);
    const Complexes mirror = ComplexesAt(pairs, (half - k) & (half - 1));
    const Complexes odd =
        Times({own.imaginary + mirror.imaginary, mirror.real - own.real}, roots[k]);
    const Reals real = own.real + mirror.real + odd.real;
    const Reals imaginary = own.imaginary - mirror.imaginary + odd.imaginary;
    Put((real * real + imaginary * imaginary) * All(0.25), power, k);
  }
  const Reals nyquist = RealsAt(pairs, 0) - RealsAt(pairs, 1);
  Put(nyquist * nyquist, power, half);
}

}  // namespace

void ComputeLogEnergies(const MelTables& tables, std::span<const float> samples,
                        std::span<float> out) {
  const size_t half = tables.roots.size(), dim = tables.filters.size(), frames = out.size() / dim;
  const auto pairs = hwy::AllocateAligned<double>(2 * half * kFrames);
  const auto power = hwy::AllocateAligned<double>((half + 1) * kFrames);
  const auto energies = hwy::AllocateAligned<double>(dim * kFrames);
  for (size_t first = 0; first < frames; first += kFrames) {
    (tables.is_kaldi ? PlaceKaldiWindows : PlaceWindows)(tables, samples, first, pairs.get());
    PowerSpectra(tables.roots, pairs.get(), power.get());
    for (size_t column = 0; column < dim; ++column) {
      const MelTables::Filter& filter = tables.filters[column];
      Reals sum = All(0);
      for (size_t i = 0; i < filter.weights.size(); ++i)
        sum = sum + All(filter.weights[i]) * RealsAt(power.get(), filter.first_bin + i);
      Put(sum, energies.get(), column);
    }
    for (size_t lane = 0; lane < std::min(kFrames, frames - first); ++lane) {
      for (size_t column = 0; column < dim; ++column) {
        const double energy = std::max(energies[column * kFrames + lane], tables.power_floor);
        out[(first + lane) * dim + column] = static_cast<float>(std::log(energy));
      }
    }
  }
}

}  // namespace cairn::data::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cairn::data {

HWY_EXPORT(ComputeLogEnergies);

void LogEnergies(const MelTables& tables, std::span<const float> samples, std::span<float> out) {
  HWY_DYNAMIC_DISPATCH(ComputeLogEnergies)(tables, samples, out);
}

}  // namespace cairn::data
#endif
