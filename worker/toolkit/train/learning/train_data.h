// The `train` job's data and labels, opened and checked from its parameters.
#pragma once

#include <memory>
#include <optional>

#include "proto/params/train/train.h"
#include "worker/toolkit/data/sets/loader.h"
#include "worker/toolkit/data/sets/mixture.h"
#include "worker/toolkit/train/model/description.h"

namespace cairn::train {

// One training set or dev set.
struct DataSplit {
  std::string name;    // For messages, as in "train" or "dev_sets[1]".
  std::string prefix;  // Of a dev set's scores, as in "dev_" or "dev_clean_".
  double weight = 1;   // Of a training set.
  std::unique_ptr<data::Dataset> dataset;
  std::optional<data::Targets> targets;
  std::vector<data::Piece> pieces;
  std::vector<data::Piece> unaligned;  // The sequences that the alignments lack; not in `pieces`.
};

// The parameters that `train` and `capture` share.
struct DataParams {
  std::optional<std::string> train;
  std::optional<std::string> dev;
  std::optional<std::vector<params::TrainSet>> train_sets;
  std::vector<params::DevSet> dev_sets;
  std::optional<params::FrontEnd> front_end;
  std::optional<std::vector<double>> speed_perturbation;
  params::Labels labels;
  params::Loss loss;

  static DataParams Of(const auto& it) {
    return {it.train,  it.dev, it.train_sets, it.dev_sets, it.front_end, it.speed_perturbation,
            it.labels, it.loss};
  }
};

// Not movable, since the targets refer to the description's vocabulary.
struct TrainData {
  static absl::StatusOr<std::unique_ptr<TrainData>> Open(const params::Train& params, int cpus);
  // Only the sets and their mixture, and the description without its model.
  static absl::StatusOr<std::unique_ptr<TrainData>> OpenSplits(const DataParams& params, int cpus);

  // The training's batches, with each sequence at the speed that it has in this epoch.
  data::BatchPlan PlanEpoch(int64_t seed, int64_t epoch) const;
  // For the pieces that the mixture gives.
  data::Loader TrainingLoader(const std::optional<data::Masking>& masking = {}) const {
    return {&mixture->dataset(), &*mixed_targets, masking};
  }

  std::optional<Description> description;
  graph::Network network;
  std::vector<DataSplit> train_sets;
  std::vector<DataSplit> dev_sets;  // `dev` is the first, if it was given.
  // All training sets one after another, whatever their weights. Its `pieces` stay empty.
  DataSplit train;
  std::optional<data::Mixture> mixture;
  std::optional<data::Targets> mixed_targets;
  data::BatchOptions batching;
  std::optional<data::SpecAugment> spec_augment;
  std::vector<int32_t> speeds;  // Empty without speed perturbation.
};

}  // namespace cairn::train
