// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "proto/spec/variants.h"

namespace cairn::params {

struct ConstantSchedule {
  static constexpr std::string_view kType = "constant";

  bool operator==(const ConstantSchedule&) const = default;
};

struct OneCycleSchedule {
  static constexpr std::string_view kType = "one_cycle";

  int64_t epochs{};
  double peak_at = 0.3;
  double initial_factor = 0.04;
  double final_factor = 0.01;

  bool operator==(const OneCycleSchedule&) const = default;
};

struct Point {
  double epoch{};
  double factor{};

  bool operator==(const Point&) const = default;
};

struct PiecewiseSchedule {
  static constexpr std::string_view kType = "piecewise";

  std::vector<Point> points;

  bool operator==(const PiecewiseSchedule&) const = default;
};

struct CosineSchedule {
  static constexpr std::string_view kType = "cosine";

  int64_t epochs{};
  double final_factor = 0.0;

  bool operator==(const CosineSchedule&) const = default;
};

struct NoamSchedule {
  static constexpr std::string_view kType = "noam";

  int64_t warmup_steps = 4000;
  std::optional<int64_t> model_size;

  bool operator==(const NoamSchedule&) const = default;
};

struct NewbobSchedule {
  static constexpr std::string_view kType = "newbob";

  std::optional<std::string> key;
  double threshold = -0.01;
  double decay = 0.5;
  double growth = 1.0;
  double min_learning_rate = 0.0;
  int64_t min_epochs_per_rate = 1;
  bool divide_by_old = false;

  bool operator==(const NewbobSchedule&) const = default;
};

struct NewbobAbsSchedule {
  static constexpr std::string_view kType = "newbob_abs";

  std::optional<std::string> key;
  double threshold = -0.01;
  double decay = 0.5;
  double growth = 1.0;
  double min_learning_rate = 0.0;
  int64_t min_epochs_per_rate = 1;

  bool operator==(const NewbobAbsSchedule&) const = default;
};

struct NewbobMultiEpochSchedule {
  static constexpr std::string_view kType = "newbob_multi_epoch";

  std::optional<std::string> key;
  double threshold = -0.01;
  double decay = 0.5;
  double growth = 1.0;
  double min_learning_rate = 0.0;
  int64_t min_epochs_per_rate = 1;
  bool divide_by_old = false;
  int64_t epochs = 5;
  std::optional<int64_t> update_interval;
  std::optional<double> growth_threshold;

  bool operator==(const NewbobMultiEpochSchedule&) const = default;
};

using Schedule =
    std::variant<ConstantSchedule, OneCycleSchedule, PiecewiseSchedule, CosineSchedule,
                 NoamSchedule, NewbobSchedule, NewbobAbsSchedule, NewbobMultiEpochSchedule>;

}  // namespace cairn::params
