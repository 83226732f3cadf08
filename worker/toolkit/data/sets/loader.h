// Reads pieces of a dataset into padded batches.
#pragma once

#include <map>
#include <optional>

#include "worker/toolkit/data/batching.h"
#include "worker/toolkit/data/dataset.h"
#include "worker/toolkit/data/features/spec_augment.h"
#include "worker/toolkit/data/sets/targets.h"

namespace cairn::data {

class FrontEnd;

struct Batch {
  std::vector<std::string> ids;
  std::vector<int64_t> lengths;
  int64_t max_length = 0;
  std::vector<float> frames;  // [sequence, max_length, dim], padded with zeros.
  // A batch from a corpus has no `frames` yet. It has the next three members instead, from which
  // the device computes them.
  std::shared_ptr<const FrontEnd> front_end;
  std::vector<std::vector<float>> samples;
  std::vector<Masks> masks;  // For each sequence, or empty.
  std::vector<std::vector<int32_t>> targets;
  std::vector<std::string> unknown_labels;  // Left out of the targets.
  // For each row that has unknown labels, its targets with kUnknownLabel in their places.
  std::map<int64_t, std::vector<int32_t>> targets_with_unknowns;
  // They are kept since the targets have only one of their pronunciations or spellings.
  std::vector<std::string> transcripts;

  int64_t size() const { return std::ssize(ids); }
  // What a recognition of the sequence is compared with.
  std::span<const int32_t> Reference(int64_t row) const {
    const auto found = targets_with_unknowns.find(row);
    return found == targets_with_unknowns.end() ? targets[row] : found->second;
  }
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
