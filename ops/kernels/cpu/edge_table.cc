#include "ops/kernels/cpu/edge_table.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <span>

#include "ops/kernels/parallel.h"

namespace cairn::ops {

EdgeTable::EdgeTable(const Automaton& automaton, Field row, int32_t rows, int32_t lanes)
    : automaton_(automaton), lanes_(lanes), rows_(automaton.edges, row, rows), positions_(rows) {
  constexpr int32_t kLongRow = 32;
  std::vector<int32_t> order(rows);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int32_t r) { return rows_.Size(r); });
  const int32_t short_rows =
      std::ranges::count_if(order, [&](int32_t r) { return rows_.Size(r) < kLongRow; });

  for (int32_t first = 0; first < short_rows; first += lanes) {
    const int32_t count = std::min(lanes, short_rows - first);
    const int64_t begin = AddSlice(rows_.Size(order[first + count - 1]), first, false);
    for (int32_t lane = 0; lane < count; ++lane) {
      const int32_t r = order[first + lane];
      positions_[r] = first + lane;
      for (int32_t k = 0; k < rows_.Size(r); ++k) {
        edges_[(begin + k) * lanes + lane] = rows_.members[rows_.begins[r] + k];
      }
    }
  }
  size_ = RoundUp(short_rows, lanes);
  for (const int32_t r : std::span(order).subspan(short_rows)) {
    positions_[r] = size_++;
    const int64_t begin = AddSlice(CeilDiv(rows_.Size(r), lanes), positions_[r], true);
    std::copy_n(&rows_.members[rows_.begins[r]], rows_.Size(r), &edges_[begin * lanes]);
  }
  size_ = RoundUp(size_, lanes);
  for (const int32_t e : edges_) {
    weights_.push_back(e < 0 ? -std::numeric_limits<float>::infinity() : automaton.edges[e].weight);
  }
}

int32_t EdgeTable::AddSlice(int32_t slots, int32_t position, bool one_row) {
  const int32_t first = std::ssize(edges_) / lanes_;
  slices_.push_back({first, first + slots, position, one_row});
  edges_.resize(edges_.size() + int64_t{slots} * lanes_, -1);
  return first;
}

EdgeTable::Lookup EdgeTable::LookupOf(Field field, const std::vector<int32_t>& positions) const {
  const auto index_of = [&](int32_t e) {
    const int32_t value = automaton_.edges[e].*field;
    return positions.empty() ? value : positions[value];
  };
  Lookup lookup{.indexes = std::vector<int32_t>(edges_.size())};
  std::vector<int32_t> loaded(lanes_);  // What each lane holds from the last slot that loaded.
  for (const Slice& slice : slices_) {
    for (int64_t slot = slice.first_slot; slot < slice.end_slot; ++slot) {
      const int32_t* edges = &edges_[slot * lanes_];
      int32_t low = INT32_MAX;
      int32_t high = 0;
      bool repeats = slot > slice.first_slot;
      for (int32_t lane = 0; lane < lanes_; ++lane) {
        if (edges[lane] < 0) continue;
        const int32_t index = index_of(edges[lane]);
        low = std::min(low, index);
        high = std::max(high, index);
        repeats = repeats && index == loaded[lane];
      }
      const bool narrow = high - low < 2 * lanes_;
      lookup.patterns.push_back(repeats  ? Lookup::kAsPreviousSlot
                                : narrow ? Lookup::kNarrow
                                         : Lookup::kScattered);
      lookup.bases.push_back(narrow ? low : 0);
      for (int32_t lane = 0; lane < lanes_ && !repeats; ++lane) {
        loaded[lane] = edges[lane] < 0 ? low : index_of(edges[lane]);
        lookup.indexes[slot * lanes_ + lane] = loaded[lane] - lookup.bases.back();
      }
    }
  }
  return lookup;
}

}  // namespace cairn::ops
