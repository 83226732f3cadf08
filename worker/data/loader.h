// Reads pieces of a dataset into padded batches.
#pragma once

#include <optional>

#include "worker/data/batching.h"
#include "worker/data/dataset.h"
#include "worker/data/spec_augment.h"
#include "worker/data/targets.h"

namespace cairn::data {

struct Batch {
  std::vector<std::string> ids;
  std::vector<int64_t> lengths;
  int64_t max_length = 0;
  std::vector<float> frames;  // [sequence, max_length, dim], padded with zeros.
  std::vector<std::vector<int32_t>> targets;
  std::vector<std::string> unknown_labels;  // Left out of the targets.

  int64_t size() const { return std::ssize(ids); }
};

std::vector<Piece> WholeSequences(const Dataset& dataset);

struct Masking {
  SpecAugment masks;
  int64_t seed = 0;
  int64_t epoch = 0;
};

// Several threads may load at once.
struct Loader {
  const Dataset* dataset;
  const Targets* targets = nullptr;
  std::optional<Masking> masking;

  absl::StatusOr<Batch> Load(std::span<const Piece> pieces) const;
};

}  // namespace cairn::data
