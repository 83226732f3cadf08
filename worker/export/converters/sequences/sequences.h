// What the operators on padded sequences share. Sums over paths are logarithms in float64.
#pragma once

#include "worker/export/converters/formulas.h"

namespace cairn::exporter {

// As int64. A run fails unless each lies between 0 and `most`, which `limit` describes.
Tensor CheckedLengths(Tensor lengths, const std::string& name, Tensor most,
                      const std::string& limit);
inline Tensor ReadLengths(const Call& call, const std::string& name, Tensor most,
                          const std::string& limit) {
  return CheckedLengths(call.Get(name), name, most, limit);
}
// Labels (B,L) with `filler` in their padding. A run fails if a real one is no class.
Tensor RealLabels(Tensor labels, Tensor lengths, Tensor classes, Tensor filler);
// The same for cairn's losses, which also refuse the blank as a label. It fills the padding.
Tensor LabelsBesideBlank(Tensor labels, Tensor lengths, Tensor classes, Tensor blank);
Tensor ReadBlank(const Call& call, Tensor classes);  // blank_index, counted from 0.

// log(exp(a) + exp(b) + ...), element by element.
Tensor LogSum(const Tensors& terms);
// The logarithm of the sum of the exponentials along an axis, which is kept. The result is float64.
Tensor LogSumAlong(Tensor x, int64_t axis);
// Moves the last axis on by `places`, and fills the start with the logarithm of 0.
Tensor ShiftedUp(Tensor x, int places);
Tensor LossOf(const Call& call, Tensor log_probability);  // Follows the argument zero_infinity.

// A batch of automata, as cairn.ops has it.
struct EdgeList {
  Tensor from, to, label, sequence;  // (E), int64.
  Tensor weights;                    // (E)
  Tensor starts, ends;               // (B), int64.
};

EdgeList Staircases(const Call& call);

}  // namespace cairn::exporter
