// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "proto/params/capture_model.h"
#include "proto/params/labels.h"
#include "proto/params/loss.h"

namespace cairn::params {

struct Capture {
  static constexpr std::string_view kKind = "capture";

  CaptureModel model;
  std::string train;
  std::optional<std::string> dev;
  Labels labels = CharactersLabels{};
  Loss loss = CtcLoss{};
  int64_t seed = 1;

  bool operator==(const Capture&) const = default;
};

}  // namespace cairn::params
