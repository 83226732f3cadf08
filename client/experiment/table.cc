#include "client/experiment/table.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "client/experiment/limits.h"

namespace cairn::experiment {
namespace {

void CopyCells(const Table& from, size_t row, const Axes& axes, Table& to) {
  for (const std::string_view axis : axes) to.cells.push_back(from.At(row, axis));
}

}  // namespace

bool Table::Has(std::string_view axis) const { return std::ranges::find(axes, axis) != axes.end(); }

const AxisValue* Table::At(size_t row, std::string_view axis) const {
  const size_t column = std::ranges::find(axes, axis) - axes.begin();
  return column == axes.size() ? nullptr : cells[row * axes.size() + column];
}

std::string Table::Key(size_t row, const Axes& on) const {
  std::string key;
  // The byte 0xFF separates the labels, since UTF-8 never has it.
  for (const std::string_view axis : on) key.append(At(row, axis)->label).push_back('\xFF');
  return key;
}

RowIndex IndexRows(const Table& table, const Axes& on) {
  RowIndex index;
  for (size_t row = 0; row < table.rows; ++row) index[table.Key(row, on)].push_back(row);
  return index;
}

Axes SharedAxes(const Table& a, const Table& b) { return Without(a.axes, Without(a.axes, b.axes)); }

Axes Without(Axes axes, const Axes& dropped) {
  std::erase_if(axes, [&](std::string_view axis) { return std::ranges::count(dropped, axis) > 0; });
  return axes;
}

std::optional<Table> Join(const Table& a, const Table& b) {
  if (a.axes.empty()) return b;
  if (b.axes.empty() || (a.axes == b.axes && a.cells == b.cells)) return a;
  const Axes shared = SharedAxes(a, b);
  const Axes added = Without(b.axes, shared);
  const RowIndex index = IndexRows(b, shared);
  Table joined = {.axes = a.axes, .rows = 0};
  joined.axes.insert(joined.axes.end(), added.begin(), added.end());
  std::vector<const std::vector<size_t>*> matches(a.rows);
  for (size_t row = 0; row < a.rows; ++row) {
    const auto found = index.find(a.Key(row, shared));
    if (found == index.end()) continue;
    matches[row] = &found->second;
    joined.rows += found->second.size();
    if (joined.rows > kMaxJobs) return std::nullopt;
  }
  joined.cells.reserve(joined.rows * joined.axes.size());
  for (size_t row = 0; row < a.rows; ++row) {
    if (matches[row] == nullptr) continue;
    const auto cells = std::span(a.cells).subspan(row * a.axes.size(), a.axes.size());
    for (const size_t match : *matches[row]) {
      joined.cells.insert(joined.cells.end(), cells.begin(), cells.end());
      CopyCells(b, match, added, joined);
    }
  }
  return joined;
}

Table Project(const Table& table, const Axes& axes) {
  Table projected = {.axes = axes, .rows = 0};
  absl::flat_hash_set<std::string> seen;
  for (size_t row = 0; row < table.rows; ++row) {
    if (!seen.insert(table.Key(row, axes)).second) continue;
    CopyCells(table, row, axes, projected);
    ++projected.rows;
  }
  return projected;
}

Table Filter(const Table& table, std::string_view axis, std::string_view label) {
  Table filtered = {.axes = table.axes, .rows = 0};
  for (size_t row = 0; row < table.rows; ++row) {
    if (table.At(row, axis)->label != label) continue;
    CopyCells(table, row, table.axes, filtered);
    ++filtered.rows;
  }
  return filtered;
}

}  // namespace cairn::experiment
