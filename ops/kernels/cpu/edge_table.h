// An automaton's edges laid out for vector code that reduces them by one of their fields (the row)
// and looks up two others in arrays. Rows of similar size share a slice, one row per lane, so that
// little is padding. A long row has a slice to itself and fills all its lanes.
#pragma once

#include <cstdint>
#include <vector>

#include "ops/kernels/automata.h"

namespace cairn::ops {

class EdgeTable {
 public:
  using Field = int32_t Automaton::Edge::*;

  struct Slice {
    int32_t first_slot;  // A slot is a vector of edges.
    int32_t end_slot;
    int32_t position;  // Of its first row's result.
    bool one_row;
  };
  // An array index per edge, and what lets a slot do without a gather.
  struct Lookup {
    enum Pattern : uint8_t { kScattered, kAsPreviousSlot, kNarrow };

    std::vector<int32_t> indexes;
    std::vector<Pattern> patterns;  // By slot.
    // By slot. With kNarrow its indexes count from here and are less than two vectors, so the array
    // must be readable that far beyond its end.
    std::vector<int32_t> bases;
  };

  EdgeTable(const Automaton& automaton, Field row, int32_t rows, int32_t lanes);

  // `positions` maps the field's values to indexes; if it is empty they are indexes already.
  Lookup LookupOf(Field field, const std::vector<int32_t>& positions = {}) const;

  const Grouping& rows() const { return rows_; }
  const std::vector<Slice>& slices() const { return slices_; }
  const std::vector<float>& weights() const { return weights_; }  // -inf for padding.
  // Where each row's result goes, in an array of size(), a multiple of the lanes.
  const std::vector<int32_t>& positions() const { return positions_; }
  int64_t size() const { return size_; }

 private:
  int32_t AddSlice(int32_t slots, int32_t position, bool one_row);

  const Automaton& automaton_;
  const int32_t lanes_;
  const Grouping rows_;
  std::vector<Slice> slices_;
  std::vector<int32_t> edges_;  // -1 for padding.
  std::vector<float> weights_;
  std::vector<int32_t> positions_;
  int64_t size_ = 0;
};

}  // namespace cairn::ops
