// The transducer losses (Graves 2012), and their pruning (Kuang et al. 2022).
//
// A sequence's lattice has a cell for each frame t and each position u, the number of labels said
// so far. From a cell, the blank steps to the next frame and label u steps to the next position. A
// path starts in (0, 0) and leaves by the blank of the last cell. The loss is -log of the sum over
// paths.
#pragma once

#include <cstdint>

#include "ops/kernels/softmax.h"

namespace cairn::ops {

// The lattices of a batch. Arrays by cell are (batch, frames, band).
struct TransducerLattices {
  int64_t batch = 0;
  int64_t frames = 0;
  int64_t max_labels = 0;
  int64_t classes = 0;
  // A frame has the cells of `band` consecutive positions: all of them unless it is pruned.
  int64_t band = max_labels + 1;
  const int32_t* band_starts = nullptr;     // (batch, frames), or null for all zeros.
  const int32_t* logit_lengths = nullptr;   // (batch)
  const int32_t* targets = nullptr;         // (batch, max_labels)
  const int32_t* target_lengths = nullptr;  // (batch)
  int32_t blank = 0;
  bool zero_infinity = false;  // A sequence without a path has loss 0, not +inf.

  constexpr int64_t CellCount() const { return batch * frames * band; }
  constexpr int32_t Target(int64_t b, int64_t u) const { return targets[b * max_labels + u]; }
  constexpr int64_t BandStart(int64_t b, int64_t t) const {
    return band_starts ? band_starts[b * frames + t] : 0;
  }
  // The cell's index, or -1 if it lies outside the sequence or outside its frame's band.
  constexpr int64_t Cell(int64_t b, int64_t t, int64_t u) const {
    if (t < 0 || t >= logit_lengths[b] || u > target_lengths[b]) return -1;
    const int64_t place = u - BandStart(b, t);
    return place >= 0 && place < band ? (b * frames + t) * band + place : -1;
  }
};

// The shares of a sequence's probability that leave a cell by each step. They are 0 in padding and
// where there is no path, and NaN where the loss is.
struct StepShares {
  float blank = 0;
  float label = 0;

  constexpr float Total() const { return blank + label; }
};

// A loss on the joiner's own logits. The forward pass writes the two arrays by cell for the
// backward pass, unless they are null.
struct TransducerProblem {
  TransducerLattices lattices;
  const float* logits = nullptr;  // (batch, frames, band, classes)
  Softmax* softmaxes = nullptr;
  StepShares* shares = nullptr;
};

// A loss over whole lattices whose joiner adds a frame's logits to a position's. A step's log
// probability is a weighted mean of three: this joiner's, the predictor's alone, and that of the
// encoder with the predictor's mean distribution over the sequence.
struct SimpleTransducerProblem {
  TransducerLattices lattices;
  const float* encoder_logits = nullptr;    // (batch, frames, classes)
  const float* predictor_logits = nullptr;  // (batch, max_labels + 1, classes)
  double predictor_only_scale = 0;
  double encoder_only_scale = 0;
  StepShares* shares = nullptr;  // By cell. The forward pass always writes it.

  constexpr double JointScale() const { return 1 - (predictor_only_scale + encoder_only_scale); }
};

// Copies between vectors by position, (batch, positions, features), and vectors by cell of the
// bands, (batch, frames, band, features).
struct Banding {
  int64_t batch = 0;
  int64_t positions = 0;
  int64_t features = 0;
  int64_t frames = 0;
  int64_t band = 0;
  const int32_t* starts = nullptr;  // (batch, frames)
};

}  // namespace cairn::ops
