// The transducer loss of a joiner's logits, on whole lattices or on bands, for every device. Each
// pass reads the logits once, and nothing else of their size is made but the gradient.
#pragma once

#include <cstdint>

#include "ops/kernels/portable/transducer_paths.h"

namespace cairn::ops::transducer {

struct CellPlace {
  int64_t b, t, u;
};

constexpr CellPlace PlaceOf(const TransducerLattices& lattices, int64_t cell) {
  const int64_t frame = cell / lattices.band;
  const int64_t b = frame / lattices.frames;
  const int64_t t = frame % lattices.frames;
  return {b, t, lattices.BandStart(b, t) + cell % lattices.band};
}

template <typename Device>
void Forward(Device& device, const TransducerProblem& p, float* loss) {
  Steps* steps = device.template Scratch<Steps>(p.lattices.CellCount());
  const auto score = [=] CAIRN_PORTABLE(int64_t cell, typename Device::Team team) {
    const TransducerLattices& all = p.lattices;
    const auto [b, t, u] = PlaceOf(all, cell);
    if (all.Cell(b, t, u) < 0) return;
    const float* logits = p.logits + cell * all.classes;
    const Softmax softmax = team.SoftmaxOf(logits, all.classes);
    if (team.rank() != 0) return;
    if (p.softmaxes) p.softmaxes[cell] = softmax;
    const double label = u < all.target_lengths[b] ? logits[all.Target(b, u)] : -INFINITY;
    const double log_sum = LogSum(softmax);
    steps[cell] = {logits[all.blank] - log_sum, label - log_sum};
  };
  device.ForRows(p.lattices.CellCount(), 100 + p.lattices.classes, score);
  SolveLattices(device, p.lattices, steps, loss, p.shares);
}

// Writes all of grad_logits.
template <typename Device>
void Backward(Device& device, const TransducerProblem& p, const float* grad_loss,
              float* grad_logits) {
  const auto write = [=] CAIRN_PORTABLE(int64_t cell, typename Device::Team team) {
    const TransducerLattices& all = p.lattices;
    float* gradient = grad_logits + cell * all.classes;
    const StepShares shares = p.shares[cell];
    if (shares.Total() == 0) return Clear(team, gradient, all.classes);
    const auto [b, t, u] = PlaceOf(all, cell);
    team.WriteSoftmax(p.logits + cell * all.classes, all.classes, p.softmaxes[cell],
                      grad_loss[b] * shares.Total(), gradient);
    Subtract(team, gradient, all.blank, grad_loss[b] * shares.blank);
    if (u < all.target_lengths[b])
      Subtract(team, gradient, all.Target(b, u), grad_loss[b] * shares.label);
  };
  device.ForRows(p.lattices.CellCount(), 50 + p.lattices.classes, write);
}

}  // namespace cairn::ops::transducer
