// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "proto/params/parts/capture_model.h"
#include "proto/params/parts/dev_set.h"
#include "proto/params/parts/front_end.h"
#include "proto/params/parts/labels.h"
#include "proto/params/parts/loss.h"
#include "proto/params/parts/train_set.h"

namespace cairn::params {

struct Capture {
  static constexpr std::string_view kKind = "capture";

  std::optional<CaptureModel> model;
  std::optional<std::string> train;
  std::optional<std::string> dev;
  std::optional<std::vector<TrainSet>> train_sets;
  std::vector<DevSet> dev_sets;
  std::optional<FrontEnd> front_end;
  std::optional<std::vector<double>> speed_perturbation;
  Labels labels = CharactersLabels{};
  Loss loss = CtcLoss{};
  int64_t seed = 1;

  bool operator==(const Capture&) const = default;
};

}  // namespace cairn::params
