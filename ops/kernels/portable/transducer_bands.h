// Choosing the bands of the pruned transducer loss, and copying to and from them, for every device.
#pragma once

#include <cstdint>

#include "ops/kernels/portable/transducer_paths.h"

namespace cairn::ops::transducer {

// The band that ends with the last position, if the sequence has that many.
constexpr int64_t LastStart(int64_t labels, int64_t band) {
  return labels + 1 > band ? labels + 1 - band : 0;
}

// A band keeps at least the paths that leave the frame within it, less those that step into it from
// below. Returns the start at which that is largest.
CAIRN_PORTABLE inline int32_t BestStart(const StepShares* frame, int64_t last_start, int64_t band) {
  int32_t best = 0;
  double blanks = 0, most_kept = 0;  // Both relative to the first band.
  for (int32_t start = 1; start <= last_start; ++start) {
    blanks += static_cast<double>(frame[start + band - 1].blank) - frame[start - 1].blank;
    const double kept = blanks - frame[start - 1].label;
    if (!(kept > most_kept)) continue;
    most_kept = kept;
    best = start;
  }
  return best;
}

// Writes starts (batch, frames) from the shares of whole lattices. The bands hold a path whenever
// any bands could, which is when labels <= frames * (band - 1).
template <typename Device>
void ChooseBands(Device& device, const TransducerLattices& whole, const StepShares* shares,
                 int64_t band, int32_t* starts) {
  ForElements(device, whole.batch * whole.frames, [=] CAIRN_PORTABLE(int64_t frame) {
    const int64_t b = frame / whole.frames;
    const int64_t last_start = LastStart(whole.target_lengths[b], band);
    const bool is_free = frame % whole.frames < whole.logit_lengths[b] - 1;
    starts[frame] = is_free ? BestStart(shares + frame * whole.band, last_start, band) : last_start;
  });
  ForElements(device, whole.batch, [=] CAIRN_PORTABLE(int64_t b) {
    int32_t* own = starts + b * whole.frames;
    const int64_t most_rise = band - 1;
    // `lowest` never falls from one frame to the next, and `start` also overlaps the next band.
    int64_t lowest = LastStart(whole.target_lengths[b], band), start = lowest;
    for (int64_t t = whole.logit_lengths[b] - 1; t >= 0; --t) {
      if (own[t] < lowest) lowest = own[t];
      start = start - most_rise > lowest ? start - most_rise : lowest;
      own[t] = start < t * most_rise ? start : t * most_rise;  // It must be within a path's reach.
    }
  });
}

// A cell beyond the last position gets zeros.
template <typename Device>
void GatherBands(Device& device, const Banding& banding, const float* by_position, float* by_cell) {
  const auto gather = [=] CAIRN_PORTABLE(int64_t cell, typename Device::Team team) {
    const int64_t frame = cell / banding.band;
    const int64_t u = banding.starts[frame] + cell % banding.band;
    float* to = by_cell + cell * banding.features;
    if (u >= banding.positions) return Clear(team, to, banding.features);
    const float* from =
        by_position + (frame / banding.frames * banding.positions + u) * banding.features;
    for (int64_t i = team.rank(); i < banding.features; i += team.size()) to[i] = from[i];
  };
  device.ForRows(banding.batch * banding.frames * banding.band, 30 + banding.features / 2, gather);
}

// The gradient of GatherBands. A position looks for its own cells, since atomic additions from the
// cells would come in any order.
template <typename Device>
void SumBands(Device& device, const Banding& banding, const float* by_cell, float* by_position) {
  const auto sum = [=] CAIRN_PORTABLE(int64_t row, typename Device::Team team) {
    float* to = by_position + row * banding.features;
    Clear(team, to, banding.features);
    const int64_t first_frame = row / banding.positions * banding.frames;
    const int64_t u = row % banding.positions;
    for (int64_t frame = first_frame; frame < first_frame + banding.frames; ++frame) {
      const int64_t place = u - banding.starts[frame];
      if (place < 0 || place >= banding.band) continue;
      const float* from = by_cell + (frame * banding.band + place) * banding.features;
      for (int64_t i = team.rank(); i < banding.features; i += team.size()) to[i] += from[i];
    }
  };
  const int64_t cells_per_position = banding.frames * banding.band / banding.positions;
  device.ForRows(banding.batch * banding.positions,
                 2 * banding.frames + cells_per_position * banding.features / 2, sum);
}

}  // namespace cairn::ops::transducer
