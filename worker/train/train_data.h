// The `train` job's data and labels, opened and checked from its parameters.
#pragma once

#include <memory>
#include <optional>

#include "proto/params/train.h"
#include "worker/data/loader.h"
#include "worker/train/description.h"

namespace cairn::train {

struct DataSplit {
  std::unique_ptr<data::Dataset> dataset;
  std::optional<data::Targets> targets;
  std::vector<data::Piece> pieces;
  std::vector<data::Piece> unaligned;  // The sequences that the alignments lack; not in `pieces`.
};

// The parameters that `train` and `capture` share.
struct DataParams {
  std::string train;
  std::optional<std::string> dev;
  std::optional<params::FrontEnd> front_end;
  std::optional<std::vector<double>> speed_perturbation;
  params::Labels labels;
  params::Loss loss;

  static DataParams Of(const auto& it) {
    return {it.train, it.dev, it.front_end, it.speed_perturbation, it.labels, it.loss};
  }
};

// Not movable, since the targets refer to the description's vocabulary.
struct TrainData {
  static absl::StatusOr<std::unique_ptr<TrainData>> Open(const params::Train& params, int cpus);
  // Only the splits, and the description without its model.
  static absl::StatusOr<std::unique_ptr<TrainData>> OpenSplits(const DataParams& params, int cpus);

  // The training's batches, with each sequence at the speed that it has in this epoch.
  data::BatchPlan PlanEpoch(int64_t seed, int64_t epoch) const;

  std::optional<Description> description;
  graph::Network network;
  DataSplit train;
  DataSplit dev;  // Has no dataset if none was given.
  data::BatchOptions batching;
  std::optional<data::SpecAugment> spec_augment;
  std::vector<int32_t> speeds;  // Empty without speed perturbation.
};

}  // namespace cairn::train
