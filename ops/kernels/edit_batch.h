// Edit distances of padded batches, whole or one symbol at a time. A row holds the distances from
// a prefix of a to each prefix of b; its entries beyond b's length repeat the last real one.
#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/kernels/portable.h"

namespace cairn::ops {

struct PaddedSymbols {
  const int32_t* symbols = nullptr;  // (batch, width)
  const int32_t* lengths = nullptr;  // (batch)
  int64_t width = 0;
};

struct EditPairs {
  int64_t batch = 0;
  PaddedSymbols a;
  PaddedSymbols b;
};

enum class EditResult {
  kDistance,           // (batch)
  kOptimalCompletion,  // (batch): the least distance to any prefix of b.
  kRow,                // (batch, b.width + 1)
};

struct EditStep {
  int64_t batch = 0;
  PaddedSymbols b;
  const int32_t* last_rows = nullptr;  // (batch, b.width + 1)
  const int32_t* consumed = nullptr;   // How many symbols of a the last row stands for.
  int64_t consumed_stride = 1;         // 0 if that is one number for all.
  const int32_t* ended = nullptr;      // (batch) or null. Such a sequence keeps its last row.
  const int32_t* symbols = nullptr;    // (batch, candidates), or one row for all.
  int64_t symbols_stride = 1;
};

struct EditCandidates {
  int64_t count = 0;
  bool optimal_completion = false;
  int64_t blank = INT64_MAX;  // A symbol that keeps the last row.
};

void EditDistances(const EditPairs& pairs, EditResult kind, int32_t* results);

// Writes (batch, candidates.count): what the next row would give for each candidate.
void ReduceNextEditRows(const EditStep& step, const EditCandidates& candidates, int32_t* results);

// What ReduceNextEditRows needs for one sequence. Every path through the next row enters it at some
// column and, unless it may stop anywhere, pays 1 for each column after. Only a match makes the
// symbol matter.
class NextRowCosts {
 public:
  constexpr NextRowCosts(const EditStep& step, const EditCandidates& candidates, int64_t sequence)
      : row_(step.last_rows + sequence * (step.b.width + 1)),
        length_(step.b.lengths[sequence]),
        stops_anywhere_(candidates.optimal_completion) {
    unchanged = row_[length_];
    without_match = int64_t{1} + step.consumed[sequence * step.consumed_stride] + Rest(0);
    for (int64_t j = 0; j < length_; ++j) {
      if (stops_anywhere_) unchanged = std::min<int64_t>(unchanged, row_[j]);
      without_match = std::min(without_match, Rest(j + 1) + 1 + std::min(row_[j], row_[j + 1]));
    }
  }

  // If the symbol equals b[j].
  constexpr int64_t Matching(int64_t j) const { return row_[j] + Rest(j + 1); }

  int64_t unchanged = 0;
  int64_t without_match = 0;

 private:
  constexpr int64_t Rest(int64_t column) const { return stops_anywhere_ ? 0 : length_ - column; }

  const int32_t* row_;
  int64_t length_;
  bool stops_anywhere_;
};

template <typename Device>
void NextEditRows(Device& device, const EditStep& step, int32_t* rows) {
  const int64_t width = step.b.width;
  const auto advance = [=] CAIRN_PORTABLE(int64_t sequence, typename Device::Team team) {
    if (team.rank() != 0) return;
    const int32_t* last = step.last_rows + sequence * (width + 1);
    const int32_t* b = step.b.symbols + sequence * width;
    const int32_t symbol = step.symbols[sequence];
    const int64_t length = step.b.lengths[sequence];
    const bool ended = step.ended && step.ended[sequence];
    int32_t* next = rows + sequence * (width + 1);
    int64_t entry = ended ? last[0] : int64_t{1} + step.consumed[sequence * step.consumed_stride];
    next[0] = entry;
    for (int64_t j = 0; j < width; ++j) {
      if (j < length) {
        const int64_t aligned = int64_t{last[j]} + (symbol != b[j]);
        entry = ended ? last[j + 1] : std::min(aligned, std::min<int64_t>(entry, last[j + 1]) + 1);
      }
      next[j + 1] = entry;
    }
  };
  device.ForRows(step.batch, 3 * width, advance);
}

}  // namespace cairn::ops
