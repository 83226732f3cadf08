#include "worker/data/log_mel.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "base/status.h"

namespace cairn::data {
namespace {

constexpr double kTwoPi = 2 * std::numbers::pi;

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
  tables.hop = std::max(1L, std::lround(options.hop * options.sample_rate));
  tables.window.resize(std::max(4L, std::lround(options.window * options.sample_rate)));
  for (size_t i = 0; i < tables.window.size(); ++i) {
    tables.window[i] = 0.5 - 0.5 * std::cos(kTwoPi * i / (tables.window.size() - 1));
  }
  const size_t half = std::bit_ceil(tables.window.size()) / 2;
  for (size_t k = 0; k < half; ++k) {
    tables.roots.push_back(std::polar(1.0, -std::numbers::pi * k / half));
    tables.reversed.push_back(k == 0 ? 0 : tables.reversed[k / 2] / 2 + k % 2 * half / 2);
  }
  const auto edge = [&](int i) {
    return ToHertz(
        std::lerp(ToMel(options.min_frequency), ToMel(top), i / (options.num_mels + 1.0)));
  };
  for (int i = 0; i < options.num_mels; ++i) {
    const double low = edge(i), peak = edge(i + 1), high = edge(i + 2);
    MelTables::Filter& filter = tables.filters.emplace_back();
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

int64_t LogMel::Frames(int64_t samples) const {
  return std::max<int64_t>(samples - std::ssize(tables_.window), 0) / tables_.hop + 1;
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
