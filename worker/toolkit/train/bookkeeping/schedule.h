// Learning rates. A rate follows from the step's place and earlier epochs' scores alone, so every
// rank and every attempt finds the same one.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "proto/params/train/train.h"
#include "storage/formats/epochs/learning_rates.h"

namespace cairn::train {

class Schedule {
 public:
  // From the `train` kind's learning_rate, schedule and warmup_steps. `score_keys` are those that
  // each epoch will have; a Newbob schedule watches the first unless it names another.
  static absl::StatusOr<Schedule> Create(const params::Train& params,
                                         const std::vector<std::string>& score_keys);

  // `history` has the scores of all epochs before `epoch`, which counts from 1.
  void StartEpoch(int64_t epoch, const formats::LearningRates& history);
  // For update number `step` (from 1), which begins `fraction` of the way through that epoch.
  double Rate(double fraction, int64_t step) const;

 private:
  Schedule() = default;
  double Factor(double epochs_done, int64_t step) const;
  double NewbobRate(int64_t epoch, const formats::LearningRates& history) const;
  double Change(double old_score, double new_score) const;

  double base_ = 0;
  int64_t warmup_steps_ = 0;
  params::Schedule shape_;
  std::vector<std::pair<double, double>> points_;  // Epochs done and factor, joined by lines.
  // Any of the three Newbob schedules, since the other two are special cases of this one.
  std::optional<params::NewbobMultiEpochSchedule> newbob_;
  int64_t epoch_ = 1;
  double epoch_rate_ = 0;
};

}  // namespace cairn::train
