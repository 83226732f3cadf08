// The points of a sweep: a row for each, and a column for each axis.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "client/experiment/document.h"

namespace cairn::experiment {

// Values on the same axis of two jobs match if their labels are equal.
struct AxisValue {
  std::string label;
  const Node* node;
};

using Axes = std::vector<std::string_view>;

// By default one row without axes, which is a job that is not swept.
struct Table {
  Axes axes;
  size_t rows = 1;
  std::vector<const AxisValue*> cells;  // Row by row.

  bool Has(std::string_view axis) const;
  // nullptr if there is no such axis.
  const AxisValue* At(size_t row, std::string_view axis) const;
  // Equal for rows, of any tables, that match on the axes `on`.
  std::string Key(size_t row, const Axes& on) const;
};

// Rows by their Key.
using RowIndex = absl::flat_hash_map<std::string, std::vector<size_t>>;
RowIndex IndexRows(const Table& table, const Axes& on);

Axes SharedAxes(const Table& a, const Table& b);
Axes Without(Axes axes, const Axes& dropped);

// Each pair of rows that match on the shared axes, in the order of `a`; nothing if that makes more
// than kMaxJobs.
std::optional<Table> Join(const Table& a, const Table& b);

// Only these axes, and each distinct row once.
Table Project(const Table& table, const Axes& axes);

// Only the rows with this label on this axis.
Table Filter(const Table& table, std::string_view axis, std::string_view label);

}  // namespace cairn::experiment
