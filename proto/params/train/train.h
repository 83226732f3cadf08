// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "proto/params/parts/batch.h"
#include "proto/params/parts/dev_set.h"
#include "proto/params/parts/early_stopping.h"
#include "proto/params/parts/front_end.h"
#include "proto/params/parts/labels.h"
#include "proto/params/parts/loss.h"
#include "proto/params/parts/model.h"
#include "proto/params/parts/moving_average.h"
#include "proto/params/parts/optimizer.h"
#include "proto/params/parts/schedule.h"
#include "proto/params/parts/spec_augment.h"
#include "proto/params/parts/start_from.h"
#include "proto/params/parts/train_set.h"

namespace cairn::params {

struct Train {
  static constexpr std::string_view kKind = "train";

  enum class Precision { kFloat32, kBfloat16 };
  enum class NonFinite { kStop, kSkip };

  std::optional<std::string> train;
  std::optional<std::string> dev;
  std::optional<std::vector<TrainSet>> train_sets;
  std::vector<DevSet> dev_sets;
  bool dev_wer = false;
  Model model;
  std::optional<StartFrom> start_from;
  std::optional<FrontEnd> front_end;
  std::optional<std::vector<double>> speed_perturbation;
  Labels labels = CharactersLabels{};
  Loss loss = CtcLoss{};
  Optimizer optimizer = AdamOptimizer{};
  double learning_rate = 0.001;
  Schedule schedule = ConstantSchedule{};
  int64_t warmup_steps = 0;
  std::optional<double> max_gradient_norm;
  Batch batch;
  int64_t accumulate_batches = 1;
  int64_t sub_epochs = 1;
  std::optional<int64_t> average_every;
  Precision precision = Precision::kFloat32;
  NonFinite non_finite = NonFinite::kStop;
  std::optional<SpecAugment> spec_augment;
  std::optional<MovingAverage> moving_average;
  std::optional<EarlyStopping> early_stopping;
  int64_t seed = 1;
  int64_t num_epochs = 1;
  int64_t save_interval = 1;
  double save_minutes = 15.0;
  std::optional<std::vector<int64_t>> keep_epochs;
  int64_t keep_last = 2;
  int64_t keep_best = 4;

  bool operator==(const Train&) const = default;
};
std::string_view NameOf(Train::Precision value);
std::string_view NameOf(Train::NonFinite value);

}  // namespace cairn::params
