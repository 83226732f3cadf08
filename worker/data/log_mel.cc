#include "worker/data/log_mel.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>

#include "base/status.h"

namespace cairn::data {
namespace {

using Complex = std::complex<double>;

constexpr double kTwoPi = 2 * std::numbers::pi;
constexpr double kPowerFloor = 1e-10;

double ToMel(double hertz) { return 2595 * std::log10(1 + hertz / 700); }
double ToHertz(double mel) { return 700 * (std::pow(10, mel / 2595) - 1); }

// operator* spends most of its time on infinities.
Complex Times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

}  // namespace

absl::StatusOr<LogMel> LogMel::Create(const LogMelOptions& options) {
  const double nyquist = options.sample_rate / 2.0;
  const double top = options.max_frequency.value_or(nyquist);
  if (top > nyquist || top <= options.min_frequency) {
    return Invalid(
        "max_frequency must lie above min_frequency and at most at half the sample rate (", nyquist,
        " Hz)");
  }
  LogMel mel(options);
  mel.hop_ = std::max(1L, std::lround(options.hop * options.sample_rate));
  mel.window_.resize(std::max(4L, std::lround(options.window * options.sample_rate)));
  for (size_t i = 0; i < mel.window_.size(); ++i) {
    mel.window_[i] = 0.5 - 0.5 * std::cos(kTwoPi * i / (mel.window_.size() - 1));
  }
  const size_t half = std::bit_ceil(mel.window_.size()) / 2;
  for (size_t k = 0; k < half; ++k) {
    mel.roots_.push_back(std::polar(1.0, -std::numbers::pi * k / half));
    mel.reversed_.push_back(k == 0 ? 0 : mel.reversed_[k / 2] / 2 + k % 2 * half / 2);
  }
  const auto edge = [&](int i) {
    return ToHertz(
        std::lerp(ToMel(options.min_frequency), ToMel(top), i / (options.num_mels + 1.0)));
  };
  for (int i = 0; i < options.num_mels; ++i) {
    const double low = edge(i), peak = edge(i + 1), high = edge(i + 2);
    Filter& filter = mel.filters_.emplace_back();
    for (size_t bin = 0; bin <= half; ++bin) {
      const double hertz = nyquist * bin / half;
      const double weight = std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
      if (weight <= 0) continue;
      if (filter.weights.empty()) filter.first_bin = bin;
      filter.weights.push_back(weight);
    }
    if (filter.weights.empty()) {
      return Invalid("filter ", i, " of ", options.num_mels,
                     " lies between two bins of the spectrum; lower num_mels, or raise window or "
                     "min_frequency");
    }
  }
  return mel;
}

// A real FFT of size N, as a complex one of size N / 2 on pairs of samples.
void LogMel::PowerSpectrum(std::span<const float> samples, std::span<Complex> scratch,
                           std::span<double> power) const {
  const size_t half = roots_.size();
  const auto windowed = [&](size_t i) { return i < samples.size() ? samples[i] * window_[i] : 0; };
  for (size_t i = 0; i < half; ++i) scratch[reversed_[i]] = {windowed(2 * i), windowed(2 * i + 1)};
  for (size_t span = 1, stride = half; span < half; span *= 2, stride /= 2) {
    for (size_t block = 0; block < half; block += 2 * span) {
      for (size_t i = 0; i < span; ++i) {
        const Complex odd = Times(scratch[block + span + i], roots_[i * stride]);
        scratch[block + span + i] = scratch[block + i] - odd;
        scratch[block + i] += odd;
      }
    }
  }
  for (size_t k = 0; k < half; ++k) {
    const Complex mirror = std::conj(scratch[(half - k) & (half - 1)]);
    const Complex bin = scratch[k] + mirror + Times(Times({0, -1}, scratch[k] - mirror), roots_[k]);
    power[k] = (bin.real() * bin.real() + bin.imag() * bin.imag()) / 4;
  }
  const double nyquist = scratch[0].real() - scratch[0].imag();
  power[half] = nyquist * nyquist;
}

void LogMel::Normalize(std::span<float> features) const {
  const size_t dim = filters_.size();
  const size_t frames = features.size() / dim;
  for (size_t column = 0; column < dim; ++column) {
    double mean = 0, variance = 0;
    for (size_t i = column; i < features.size(); i += dim) mean += features[i];
    mean /= frames;
    for (size_t i = column; i < features.size(); i += dim) {
      variance += (features[i] - mean) * (features[i] - mean);
    }
    const double scale = options_.remove_variance ? 1 / (std::sqrt(variance / frames) + 1e-5) : 1;
    for (size_t i = column; i < features.size(); i += dim)
      features[i] = (features[i] - mean) * scale;
  }
}

std::vector<float> LogMel::Compute(std::span<const float> samples) const {
  const size_t width = std::min(window_.size(), samples.size());
  std::vector<Complex> scratch(roots_.size());
  std::vector<double> power(roots_.size() + 1);
  std::vector<float> features;
  for (size_t start = 0; start + width <= samples.size(); start += hop_) {
    PowerSpectrum(samples.subspan(start, width), scratch, power);
    for (const Filter& filter : filters_) {
      const double energy = std::inner_product(filter.weights.begin(), filter.weights.end(),
                                               &power[filter.first_bin], 0.0);
      features.push_back(std::log(std::max(energy, kPowerFloor)));
    }
  }
  if (options_.remove_mean) Normalize(features);
  return features;
}

}  // namespace cairn::data
