#include "worker/toolkit/train/bookkeeping/early_stopping.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "base/text.h"

namespace cairn::train {

absl::StatusOr<EarlyStopping> EarlyStopping::Create(const params::EarlyStopping& params,
                                                    const std::vector<std::string>& score_keys) {
  const std::string key = params.key.value_or(score_keys.at(0));
  if (std::ranges::count(score_keys, key) > 0) return EarlyStopping(params, key);
  return Invalid("early_stopping.key: there is no score '", key, "'; ", Suggest(key, score_keys));
}

std::string EarlyStopping::Reason(const formats::LearningRates& scores) const {
  double lowest = INFINITY;
  int64_t lowest_epoch = 0, waited = 0;
  for (const auto& [epoch, result] : scores) {
    const auto found = result.scores.find(key_);
    // A Python step need not give each loss in each epoch.
    if (found == result.scores.end()) continue;
    ++waited;
    if (found->second < lowest - params_.min_change) {
      lowest = found->second;
      lowest_epoch = epoch;
      waited = 0;
    }
  }
  if (waited < params_.patience) return "";
  return absl::StrCat(key_, " has not fallen since epoch ", lowest_epoch);
}

}  // namespace cairn::train
