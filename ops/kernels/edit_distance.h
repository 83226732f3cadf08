// Levenshtein distance with unit costs, on any int32 symbols. Any thread may call these.
#pragma once

#include <cstdint>
#include <span>

namespace cairn::ops {

using Symbols = std::span<const int32_t>;

// Bit-parallel: 64 cells of the table per step.
int64_t EditDistance(Symbols a, Symbols b);

// Writes b.size() + 1 entries: row[j] is the distance between `a` and the first j symbols of `b`.
void EditDistanceRow(Symbols a, Symbols b, int32_t* row);

struct EditCounts {
  int64_t substitutions = 0;
  int64_t insertions = 0;  // Symbols that only the hypothesis has.
  int64_t deletions = 0;   // Symbols that only the reference has.

  int64_t errors() const { return substitutions + insertions + deletions; }
  bool operator==(const EditCounts&) const = default;
};

// The edits of an alignment with the fewest errors and, among those, the most correct symbols.
EditCounts CountEdits(Symbols reference, Symbols hypothesis);

}  // namespace cairn::ops
