// The CTC loss and its gradient. Sequences run in parallel; results do not depend on the threads.
#pragma once

#include <cstdint>

#include "ops/kernels/automata.h"

namespace cairn::ops {

struct CtcProblem {
  int64_t frames = 0;
  int64_t batch = 0;
  int64_t classes = 0;
  int64_t max_labels = 0;
  // (frames, batch, classes) if time_major, else (batch, frames, classes).
  const float* logits = nullptr;
  bool time_major = true;
  const int32_t* logit_lengths = nullptr;   // (batch)
  const int32_t* targets = nullptr;         // (batch, max_labels)
  const int32_t* target_lengths = nullptr;  // (batch)
  int32_t blank = 0;
  bool merge_repeated = true;        // Otherwise each label takes exactly one frame.
  bool normalize = true;             // Otherwise the logits are log probabilities already.
  bool gradient_has_softmax = true;  // The gradient is probability - occupancy, not -occupancy.
  bool zero_infinity = false;        // A sequence without a path has loss 0, not +inf.

  constexpr int64_t Offset(int64_t t, int64_t b) const {
    return (time_major ? t * batch + b : b * frames + t) * classes;
  }
};

// What the forward pass keeps for each frame, in a (batch, frames, max_labels + kCtcLabels) array.
enum CtcSaved : int {
  kCtcShift,   // A class's probability is exp(logit - shift) * scale.
  kCtcScale,   // 0 marks a sequence without a path.
  kCtcBlank,   // The occupancy of all blanks.
  kCtcLabels,  // The occupancy of each target position, from here on.
};

// Throws std::invalid_argument for a length, label or blank out of range. Reads no logits.
void CheckCtc(const CtcProblem& problem);

// Writes loss (batch) and, unless it is null, `saved`. The problem must have passed CheckCtc.
void CtcForward(const CtcProblem& problem, float* loss, float* saved);

// The same for only one path through normalised logits, as Viterbi found it.
void CtcAlongPath(const CtcProblem& problem, const ViterbiResults& path, float* loss, float* saved);

// Writes all of grad_logits, which has the logits' layout.
void CtcBackward(const CtcProblem& problem, const float* saved, const float* grad_loss,
                 float* grad_logits);

}  // namespace cairn::ops
