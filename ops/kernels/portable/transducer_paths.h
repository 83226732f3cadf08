// Sums over the paths through transducer lattices, for every device. See portable.h.
//
// The sums are logarithms in double, so they keep float's relative precision however long and
// unlikely a sequence is. Only differences go through exp and log, and for those float is enough.
#pragma once

#include <cmath>
#include <cstdint>

#include "ops/kernels/arguments.h"
#include "ops/kernels/portable.h"
#include "ops/kernels/transducer.h"

namespace cairn::ops::transducer {

// Smaller shares count as 0, so that no gradient is a denormal number.
inline constexpr double kLeastLogShare = -30;

CAIRN_PORTABLE inline double LogSum(Softmax softmax) {
  return static_cast<double>(softmax.shift) + logf(softmax.sum);
}

// log(e^a + e^b). Keeps NaN.
CAIRN_PORTABLE inline double LogAdd(double a, double b) {
  if (a == -INFINITY) return b;
  if (b == -INFINITY) return a;
  return (a > b ? a : b) + logf(1 + expf(static_cast<float>(-fabs(a - b))));
}

// Log probabilities of the two ways out of a cell.
struct Steps {
  double blank;
  double label;  // -inf after the last label.
};

// A device's SumTransducerPaths calls SumToEnd for every cell after the cells that it leads to. If
// from_start is set, it also calls SumFromStart for every cell after the cells that lead to it.
struct Paths {
  TransducerLattices lattices;
  const Steps* steps;
  double* to_end;
  double* from_start;

  constexpr int64_t Directions() const { return from_start ? 2 : 1; }

  CAIRN_PORTABLE double ToEnd(int64_t b, int64_t t, int64_t u) const {
    if (t == lattices.logit_lengths[b] && u == lattices.target_lengths[b]) return 0;
    const int64_t cell = lattices.Cell(b, t, u);
    return cell < 0 ? -INFINITY : to_end[cell];
  }
  // The sums from a cell to the end, by the step that they begin with.
  CAIRN_PORTABLE Steps Onward(int64_t b, int64_t t, int64_t u, int64_t cell) const {
    return {steps[cell].blank + ToEnd(b, t + 1, u), steps[cell].label + ToEnd(b, t, u + 1)};
  }

  CAIRN_PORTABLE void SumToEnd(int64_t b, int64_t t, int64_t u) const {
    const int64_t cell = lattices.Cell(b, t, u);
    if (cell < 0) return;
    const Steps onward = Onward(b, t, u, cell);
    to_end[cell] = LogAdd(onward.blank, onward.label);
  }

  CAIRN_PORTABLE void SumFromStart(int64_t b, int64_t t, int64_t u) const {
    const int64_t cell = lattices.Cell(b, t, u);
    if (cell < 0) return;
    const int64_t earlier = lattices.Cell(b, t - 1, u);
    const int64_t lower = lattices.Cell(b, t, u - 1);
    const double by_blank = earlier < 0 ? -INFINITY : from_start[earlier] + steps[earlier].blank;
    const double by_label = lower < 0 ? -INFINITY : from_start[lower] + steps[lower].label;
    from_start[cell] = t == 0 && u == 0 ? 0 : LogAdd(by_blank, by_label);
  }
};

CAIRN_PORTABLE inline float ShareFrom(double log_share) {
  if (log_share < kLeastLogShare) return 0;
  return log_share > 0 ? 1 : expf(static_cast<float>(log_share));
}

// Writes loss (batch) and, unless it is null, `shares` for every cell.
template <typename Device>
void SolveLattices(Device& device, const TransducerLattices& lattices, const Steps* steps,
                   float* loss, StepShares* shares) {
  const int64_t cells = lattices.CellCount();
  const Paths paths{lattices, steps, device.template Scratch<double>(cells),
                    shares ? device.template Scratch<double>(cells) : nullptr};
  device.SumTransducerPaths(paths);
  ForElements(device, lattices.batch, [=] CAIRN_PORTABLE(int64_t b) {
    const double total = paths.ToEnd(b, 0, 0);
    const bool is_zero = total >= 0 || (paths.lattices.zero_infinity && total == -INFINITY);
    loss[b] = is_zero ? 0 : static_cast<float>(-total);
  });
  if (!shares) return;
  const auto share_out = [=] CAIRN_PORTABLE(int64_t frame, typename Device::Team team) {
    const TransducerLattices& all = paths.lattices;
    const int64_t b = frame / all.frames;
    const int64_t t = frame % all.frames;
    const double total = paths.ToEnd(b, 0, 0);
    for (int64_t place = team.rank(); place < all.band; place += team.size()) {
      const int64_t u = all.BandStart(b, t) + place;
      const int64_t cell = frame * all.band + place;
      shares[cell] = {};
      if (total == -INFINITY || all.Cell(b, t, u) < 0) continue;
      const double arriving = paths.from_start[cell] - total;
      const Steps onward = paths.Onward(b, t, u, cell);
      shares[cell] = {ShareFrom(arriving + onward.blank), ShareFrom(arriving + onward.label)};
    }
  };
  device.ForRows(lattices.batch * lattices.frames, 50 * lattices.band, share_out);
}

// row[column] -= amount, by the member that wrote the column, so that the team need not wait.
template <typename Team>
CAIRN_PORTABLE void Subtract(Team team, float* row, int64_t column, float amount) {
  if (column % team.size() == team.rank()) row[column] -= amount;
}

template <typename Team>
CAIRN_PORTABLE void Clear(Team team, float* row, int64_t size) {
  for (int64_t i = team.rank(); i < size; i += team.size()) row[i] = 0;
}

}  // namespace cairn::ops::transducer
