// The elementwise part of an LSTM step, for one sequence.
#pragma once

#include "ops/kernels/lstm.h"

namespace cairn::ops {

// Turns the pre-activations in `gates` into activations.
void ActivateGates(const LstmProblem& problem, float* gates);

// Advances `c` and writes `h`. Also writes them to `output` and, unless it is null, `saved_c`.
void AdvanceCell(const LstmProblem& problem, const float* gates, float* c, float* h, float* output,
                 float* saved_c);

// The gradient of h is grad_output + grad_h. Takes grad_c back by one frame, and writes the
// gradient of the pre-activations, which may replace `gates`.
void ReverseCell(const LstmProblem& problem, const float* gates, const float* previous_c,
                 const float* c, const float* grad_output, const float* grad_h, float* grad_c,
                 float* grad_gates);

}  // namespace cairn::ops
