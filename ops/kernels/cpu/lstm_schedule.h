// The order in which one direction works through the unmasked frames. Sequences are independent,
// so step k takes the k-th such frame of each, wherever in time it lies. Sequences sit in slots,
// longest first: a step is then a dense block of rows, with neither padding nor holes.
#pragma once

#include <cstdint>
#include <vector>

#include "ops/kernels/lstm.h"

namespace cairn::ops {

struct LstmSchedule {
  struct Row {
    int64_t cell;   // t * batch + b
    bool clears_h;  // The row starts from h = 0.
  };
  // Steps whose rows share their large matrix products.
  struct Span {
    int64_t first_step;
    int64_t end_step;
    int64_t first_row;
    int64_t rows;
  };

  LstmSchedule(const LstmProblem& problem, const LstmDirection& direction);

  int64_t ActiveSlots(int64_t step) const { return first_rows[step + 1] - first_rows[step]; }

  std::vector<int64_t> sequences;   // By slot.
  std::vector<int64_t> first_rows;  // By step, and one more for the end.
  std::vector<Row> rows;
  std::vector<int64_t> skipped_cells;
  std::vector<Span> spans;
  int64_t most_span_rows = 0;
};

}  // namespace cairn::ops
