// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "proto/params/parts/search.h"
#include "proto/params/parts/shard.h"

namespace cairn::params {

struct Recognize {
  static constexpr std::string_view kKind = "recognize";

  std::optional<std::string> checkpoint;
  std::optional<std::string> model;
  std::optional<std::string> features;
  std::optional<std::string> corpus;
  bool trust_code = false;
  double prior_scale = 0.0;
  std::optional<std::string> prior_features;
  std::optional<std::string> prior_corpus;
  std::optional<std::string> scores;
  std::optional<std::string> prior_scores;
  Search search = GreedySearch{};
  std::optional<double> frame_seconds;
  int64_t shards = 1;
  std::optional<Shard> shard;

  bool operator==(const Recognize&) const = default;
};

}  // namespace cairn::params
