#include "worker/toolkit/data/features/log_mel.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "base/status.h"

namespace cairn::data {
namespace {

constexpr double kTwoPi = 2 * std::numbers::pi;
constexpr double kPoveyExponent = 0.85;

double ToMel(double hertz) { return 2595 * std::log10(1 + hertz / 700); }
double ToHertz(double mel) { return 700 * (std::pow(10, mel / 2595) - 1); }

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
  MelTables& tables = mel.tables_;
  tables.is_kaldi = options.is_kaldi;
  if (options.is_kaldi) tables.power_floor = std::numeric_limits<float>::epsilon();
  const auto samples = [&](double seconds) {
    const double exact = seconds * options.sample_rate;
    return std::lround(options.is_kaldi ? std::floor(exact + 1e-6) : exact);
  };
  tables.hop = std::max(1L, samples(options.hop));
  tables.window.resize(std::max(4L, samples(options.window)));
  for (size_t i = 0; i < tables.window.size(); ++i) {
    tables.window[i] = 0.5 - 0.5 * std::cos(kTwoPi * i / (tables.window.size() - 1));
    if (options.is_kaldi) tables.window[i] = std::pow(tables.window[i], kPoveyExponent);
  }
  const size_t half = std::bit_ceil(tables.window.size()) / 2;
  for (size_t k = 0; k < half; ++k) {
    tables.roots.push_back(std::polar(1.0, -std::numbers::pi * k / half));
    tables.reversed.push_back(k == 0 ? 0 : tables.reversed[k / 2] / 2 + k % 2 * half / 2);
  }
  // A filter's sides are straight over mels for Kaldi, and otherwise over hertz.
  const auto edge = [&](int i) {
    const double mels =
        std::lerp(ToMel(options.min_frequency), ToMel(top), i / (options.num_mels + 1.0));
    return options.is_kaldi ? mels : ToHertz(mels);
  };
  for (int i = 0; i < options.num_mels; ++i) {
    const double low = edge(i), peak = edge(i + 1), high = edge(i + 2);
    MelTables::Filter& filter = tables.filters.emplace_back();
    for (size_t bin = 0; bin <= half; ++bin) {
      const double hertz = nyquist * bin / half;
      const double place = options.is_kaldi ? ToMel(hertz) : hertz;
      const double weight = std::min((place - low) / (peak - low), (high - place) / (high - peak));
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

int64_t LogMel::FirstFrameSamples() const {
  return tables_.is_kaldi ? tables_.hop - tables_.hop / 2 : std::ssize(tables_.window);
}

int64_t LogMel::Frames(int64_t samples) const {
  return std::max<int64_t>(samples - FirstFrameSamples(), 0) / tables_.hop + 1;
}

void LogMel::Compute(std::span<const float> samples, std::span<float> features) const {
  LogEnergies(tables_, samples, features);
  if (!options_.remove_mean) return;
  const size_t dim = tables_.filters.size();
  const size_t frames = features.size() / dim;
  for (size_t column = 0; column < dim; ++column) {
    double mean = 0, variance = 0;
    for (size_t i = column; i < features.size(); i += dim) mean += features[i];
    mean /= frames;
    for (size_t i = column; i < features.size(); i += dim) {
      variance += (features[i] - mean) * (features[i] - mean);
    }
    const double scale =
        options_.remove_variance ? 1 / (std::sqrt(variance / frames) + kDeviationFloor) : 1;
    for (size_t i = column; i < features.size(); i += dim)
      features[i] = (features[i] - mean) * scale;
  }
}

std::vector<float> LogMel::Compute(std::span<const float> samples) const {
  std::vector<float> features(Frames(std::ssize(samples)) * tables_.filters.size());
  Compute(samples, features);
  return features;
}

}  // namespace cairn::data
