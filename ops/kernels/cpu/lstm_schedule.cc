#include "ops/kernels/cpu/lstm_schedule.h"

#include <algorithm>
#include <numeric>

namespace cairn::ops {
namespace {

// Enough for products to run at full speed, and few enough for their operands to stay in cache.
constexpr int64_t kSpanRows = 256;

}  // namespace

LstmSchedule::LstmSchedule(const LstmProblem& problem, const LstmDirection& direction)
    : sequences(problem.batch) {
  const int64_t batch = problem.batch;
  const int64_t visits = direction.VisitCount(problem.frames);
  const auto cell_at = [&](int64_t visit, int64_t b) {
    return direction.VisitedFrame(problem.frames, visit) * batch + b;
  };
  std::vector<int64_t> lengths(batch);
  for (int64_t visit = 0; visit < visits; ++visit) {
    for (int64_t b = 0; b < batch; ++b) lengths[b] += problem.mask[cell_at(visit, b)] != 0;
  }
  std::iota(sequences.begin(), sequences.end(), 0);
  std::ranges::stable_sort(sequences,
                           [&](int64_t a, int64_t b) { return lengths[a] > lengths[b]; });

  first_rows.push_back(0);
  for (int64_t step = 0, active = batch;; ++step) {
    while (active > 0 && lengths[sequences[active - 1]] <= step) --active;
    if (active == 0) break;
    if (spans.empty() || spans.back().rows + active > kSpanRows) {
      spans.push_back({.first_step = step, .first_row = first_rows.back()});
    }
    spans.back().end_step = step + 1;
    spans.back().rows += active;
    most_span_rows = std::max(most_span_rows, spans.back().rows);
    first_rows.push_back(first_rows.back() + active);
  }

  rows.resize(first_rows.back());
  std::vector<bool> taken(problem.frames * batch);
  for (int64_t slot = 0; slot < batch; ++slot) {
    bool follows_masked = false;
    for (int64_t visit = 0, step = 0; visit < visits; ++visit) {
      const int64_t cell = cell_at(visit, sequences[slot]);
      const bool masked = problem.mask[cell] == 0;
      if (!masked) {
        rows[first_rows[step++] + slot] = {cell, follows_masked && problem.masked_frame_clears_h};
        taken[cell] = true;
      }
      follows_masked = masked;
    }
  }
  for (int64_t cell = 0; cell < std::ssize(taken); ++cell) {
    if (!taken[cell]) skipped_cells.push_back(cell);
  }
}

}  // namespace cairn::ops
