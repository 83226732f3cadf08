// Whether a training has stopped improving. It follows from the scores alone, so every rank and
// every attempt finds the same.
#pragma once

#include <string>
#include <vector>

#include "proto/params/parts/early_stopping.h"
#include "storage/formats/epochs/learning_rates.h"

namespace cairn::train {

class EarlyStopping {
 public:
  // `score_keys` are those that each epoch will have. The first is watched by default.
  static absl::StatusOr<EarlyStopping> Create(const params::EarlyStopping& params,
                                              const std::vector<std::string>& score_keys);

  // Why the training ends after the last of `scores`, or empty if it goes on.
  std::string Reason(const formats::LearningRates& scores) const;

 private:
  EarlyStopping(params::EarlyStopping params, std::string key)
      : params_(std::move(params)), key_(std::move(key)) {}

  params::EarlyStopping params_;
  std::string key_;
};

}  // namespace cairn::train
