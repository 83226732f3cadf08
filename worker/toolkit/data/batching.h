// Which sequences go into which batch. A plan depends on its arguments alone, so every rank and
// every attempt makes the same one.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace cairn::data {

// Speeds are in thousandths.
inline constexpr int32_t kNaturalSpeed = 1000;
inline constexpr int32_t kSlowestSpeed = 500;

// A sequence, or a chunk of one.
struct Piece {
  int32_t sequence = 0;
  int32_t start = 0;
  int32_t frames = 0;
  int32_t speed = kNaturalSpeed;  // At which its audio is played.

  bool operator==(const Piece&) const = default;
};

using BatchPlan = std::vector<std::vector<Piece>>;

struct BatchOptions {
  int64_t max_sequences = 32;
  std::optional<int64_t> max_frames;  // Padding counts. A longer piece gets a batch to itself.
  // Pieces are shuffled, and then sorted by length within windows of this many.
  int64_t sort_window = 1;
  int64_t sub_epochs = 1;  // One pass over the pieces is split into this many epochs.
};

// Chunks of `size` frames that start `step` apart, until one reaches the sequence's end.
std::vector<Piece> CutIntoChunks(std::span<const Piece> sequences, int64_t size, int64_t step);

// The batches of one epoch of training. Epochs count from 1.
BatchPlan PlanEpoch(std::vector<Piece> pieces, const BatchOptions& options, int64_t seed,
                    int64_t epoch);

// For evaluation: longest first, so that a lack of memory shows at once.
BatchPlan PlanByLength(std::vector<Piece> pieces, const BatchOptions& options);

// One rank's part of a batch, which may be empty. Neighbours in length go to different ranks.
std::vector<Piece> ShareOf(std::span<const Piece> batch, int rank, int ranks);

int64_t CountFrames(std::span<const Piece> pieces);

}  // namespace cairn::data
