// RETURNN's `learning_rates` file: each epoch's rate and scores.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "storage/files/file.h"

namespace cairn::formats {

struct EpochScores {
  std::optional<double> learning_rate;
  std::map<std::string, double> scores;  // Empty for an epoch whose rate was only set in advance.
  std::map<std::string, std::string> meta;  // As Python text, by ":meta:" key less that prefix.
};

using LearningRates = std::map<int64_t, EpochScores>;

absl::StatusOr<LearningRates> ParseLearningRates(std::string_view text);
absl::StatusOr<LearningRates> ReadLearningRates(const fs::path& path);
std::string FormatLearningRates(const LearningRates& epochs);

// The epochs that have a score `key` that is not NaN, lowest first and among equals earliest first.
// If there is none, the error lists the keys that there are.
absl::StatusOr<std::vector<int64_t>> RankEpochs(const LearningRates& epochs,
                                                const std::string& key);

}  // namespace cairn::formats
