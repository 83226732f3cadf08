// Loops and branches that are decided when the model runs. A state keeps its type and its sizes.
#pragma once

#include <functional>

#include "worker/export/ops.h"

namespace cairn::exporter {

// Gives the new states from the step's number, which has no axes, and the old states.
using Step = std::function<Tensors(Tensor number, const Tensors& states)>;

// Runs `step` `count` times, and returns the last states. After these comes one more result for
// each of the first `recorded` states: its values after every step, stacked on a new first axis.
// Unlike Scan, it also works with a count of 0.
Tensors Loop(const Operand& count, const Tensors& states, const Step& step, int recorded = 0);

// Runs `step` for as long as `goes_on` is true of the states, but at most `most` times.
Tensors LoopWhile(const Operand& most, const Tensors& states,
                  const std::function<Tensor(const Tensors&)>& goes_on, const Step& step);

// The two results have one type and rank, but may have different sizes.
Tensor IfElse(Tensor condition, const std::function<Tensor()>& then,
              const std::function<Tensor()>& otherwise);

}  // namespace cairn::exporter
