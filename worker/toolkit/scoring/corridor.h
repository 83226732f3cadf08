// Two sequences are aligned in a table with a row for each symbol of one and a column for each
// symbol of the other. The corridor is the part of that table in which all best alignments lie.
// Finding it first leaves few cells for the slower rules that choose among those alignments.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace cairn::scoring {

enum class Costs {
  kFewestErrors,  // Each error costs the same. Among equals, the most matches win.
  kSclite,        // A substitution costs 4, and an insertion or a deletion 3.
};

// The columns of one row of the table, with both ends.
struct ColumnRange {
  int32_t first;
  int32_t last;
};

// Cell (i, j) stands for the first i symbols of `rows` and the first j of `columns`, so there is
// one more range than `rows` has symbols. Symbols are small numbers, as Numbering gives them.
// Memory follows the lengths. Time follows the length times the errors, 64 bits at a step.
std::vector<ColumnRange> FindCorridor(std::span<const int32_t> rows,
                                      std::span<const int32_t> columns, Costs costs);

}  // namespace cairn::scoring
