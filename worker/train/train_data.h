// The `train` job's data and labels, opened and checked from its parameters.
#pragma once

#include <memory>
#include <optional>

#include "worker/data/loader.h"
#include "worker/train/description.h"

namespace cairn::train {

struct DataSplit {
  std::unique_ptr<data::Dataset> dataset;
  std::optional<data::Targets> targets;
  std::vector<data::Piece> pieces;
  std::vector<data::Piece> unaligned;  // The sequences that the alignments lack; not in `pieces`.
};

// Not movable, since the targets refer to the description's vocabulary.
struct TrainData {
  static absl::StatusOr<std::unique_ptr<TrainData>> Open(const Json& params);
  // Only the splits, and the description without its model.
  static absl::StatusOr<std::unique_ptr<TrainData>> OpenSplits(const Json& params);

  std::optional<Description> description;
  graph::Network network;
  DataSplit train;
  DataSplit dev;  // Has no dataset if none was given.
  data::BatchOptions batching;
  std::optional<data::SpecAugment> spec_augment;
};

template <typename T>
std::optional<T> Optional(const Json& value) {
  return value.is_null() ? std::nullopt : std::optional<T>(value.get<T>());
}

}  // namespace cairn::train
