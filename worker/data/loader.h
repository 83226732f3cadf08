// Reads the pieces of a plan into padded batches, ahead of their use.
#pragma once

#include <future>
#include <memory>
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

// Reads batch N + 1 on another thread while batch N is in use. Use it from one thread.
class Loader {
 public:
  // `dataset` and `targets`, which may be null, must outlive it.
  Loader(const Dataset& dataset, const Targets* targets, BatchPlan plan,
         std::optional<Masking> masking = std::nullopt);
  Loader(const Loader&) = delete;

  bool done() const { return !next_.valid(); }
  absl::StatusOr<Batch> Next();

 private:
  void Prefetch();
  absl::StatusOr<Batch> Load(std::span<const Piece> pieces) const;

  const Dataset& dataset_;
  const Targets* targets_;
  const BatchPlan plan_;
  const std::optional<Masking> masking_;
  size_t started_ = 0;
  std::future<absl::StatusOr<Batch>> next_;  // Last, since its destructor waits for the thread.
};

}  // namespace cairn::data
