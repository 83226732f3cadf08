// Moving frames between sequences and overlapping chunks. Each direction is also the other's
// gradient.
#pragma once

#include <cstdint>

#include "ops/kernels/portable.h"

namespace cairn::ops {

// Sequences are (frames, batch, features) and chunks (size, batch * count(), features). Row k of
// chunk n, which is column b * count() + n, holds frame n * step + k of sequence b.
struct Chunking {
  int64_t frames = 0;
  int64_t batch = 0;
  int64_t features = 0;
  int64_t size = 1;
  int64_t step = 1;

  constexpr int64_t count() const { return frames > size ? (frames - size - 1) / step + 2 : 1; }
  static constexpr bool IsSet(float index) { return index > 0.1F; }
};

// Indexes and factors have one entry per frame, and each may be null.
struct Spreading {
  const float* sequences = nullptr;
  const float* sequence_index = nullptr;
  const float* sequence_factors = nullptr;
  const float* chunk_index = nullptr;
  float* chunks = nullptr;
  float* copied = nullptr;  // 1 where both indexes are set. Other frames of `chunks` are 0.
};

struct Collecting {
  const float* chunks = nullptr;
  const float* chunk_index = nullptr;
  float* sequences = nullptr;  // The sum of each frame's copies whose index is set.
  // With these two it is their mean. They receive whether there is a copy, and the divisor's
  // inverse.
  float* covered = nullptr;
  float* factors = nullptr;
};

template <typename Device>
void SpreadToChunks(Device& device, const Chunking& c, const Spreading& s) {
  const int64_t count = c.count();
  const int64_t columns = c.batch * count;
  const auto spread = [=] CAIRN_PORTABLE(int64_t row, typename Device::Team team) {
    const int64_t t = row % count * c.step + row / columns;
    const int64_t cell = t * c.batch + row % columns / count;
    const bool set = t < c.frames &&
                     (!s.sequence_index || Chunking::IsSet(s.sequence_index[cell])) &&
                     (!s.chunk_index || Chunking::IsSet(s.chunk_index[row]));
    const float factor = set && s.sequence_factors ? s.sequence_factors[cell] : 1;
    for (int64_t j = team.rank(); j < c.features; j += team.size()) {
      s.chunks[row * c.features + j] = set ? factor * s.sequences[cell * c.features + j] : 0;
    }
    if (s.copied && team.rank() == 0) s.copied[row] = set;
  };
  device.ForRows(c.size * columns, 30 + c.features / 2, spread);
}

template <typename Device>
void CollectFromChunks(Device& device, const Chunking& c, const Collecting& s) {
  const int64_t count = c.count();
  const auto collect = [=] CAIRN_PORTABLE(int64_t cell, typename Device::Team team) {
    const int64_t t = cell / c.batch;
    float* sum = s.sequences + cell * c.features;
    for (int64_t j = team.rank(); j < c.features; j += team.size()) sum[j] = 0;
    int64_t copies = 0;
    for (int64_t n = t < c.size ? 0 : (t - c.size) / c.step + 1; n < count && n * c.step <= t;
         ++n) {
      const int64_t row = ((t - n * c.step) * c.batch + cell % c.batch) * count + n;
      if (!Chunking::IsSet(s.chunk_index[row])) continue;
      ++copies;
      const float* copy = s.chunks + row * c.features;
      for (int64_t j = team.rank(); j < c.features; j += team.size()) sum[j] += copy[j];
    }
    if (!s.factors) return;
    const float factor = copies > 0 ? 1.0F / copies : 1;
    for (int64_t j = team.rank(); j < c.features; j += team.size()) sum[j] *= factor;
    if (team.rank() != 0) return;
    s.covered[cell] = copies > 0;
    s.factors[cell] = factor;
  };
  device.ForRows(c.frames * c.batch, 30 + c.features, collect);
}

}  // namespace cairn::ops
