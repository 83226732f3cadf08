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

// Under this key, cairn's trainer stores how many sequences an epoch has not learnt from, or has no
// loss for.
inline constexpr char kTrainLeftOut[] = "train_left_out";
// The same count for a dev set has this key after the prefix of the set's scores: "dev_", or
// "dev_NAME_".
inline constexpr char kLeftOut[] = "left_out";

// Whether `key` is one of those counts. A user's loss may be called left_out too, but its key then
// has "_loss_" in it, which the name of a dev set cannot have.
inline bool CountsLeftOut(std::string_view key) {
  return key.ends_with("_left_out") && key.find("_loss_") == std::string_view::npos;
}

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
// A dev loss that leaves out more sequences counts as higher, whatever its value.
// If there is none, the error lists the keys that there are.
absl::StatusOr<std::vector<int64_t>> RankEpochs(const LearningRates& epochs,
                                                const std::string& key);

}  // namespace cairn::formats
