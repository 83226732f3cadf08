// The transducer loss of a joiner that only adds, for every device. The softmax of a frame's logits
// plus a position's is the product of their own softmaxes, divided by the sum of that product over
// the classes. So one matrix product normalises all cells, and two give the gradients.
//
// The smoothing terms are such sums too. The encoder gets one more row, of zeros, with which a
// position stands alone. The predictor gets one more, the log of its mean distribution.
#pragma once

#include <cmath>
#include <cstdint>

#include "ops/kernels/portable/transducer_paths.h"

namespace cairn::ops::transducer {

// Where the two sides favour different classes, their product falls below this. What WriteSoftmax
// dropped could then matter, so such a pair of rows is worked out from its logits.
inline constexpr float kLeastProduct = 1e-10F;

// The rows of the encoder or of the predictor. The last of a sequence's rows is the added one.
struct Side {
  TransducerLattices lattices;
  bool is_encoder;
  bool uses_added;
  int64_t rows;
  const float* given;    // (batch, rows - 1, classes)
  float* added;          // (batch, classes)
  float* probabilities;  // (batch, rows, classes), with zeros in rows that are not used.
  double* log_sums;      // (batch, rows)

  constexpr int64_t AddedRow() const { return rows - 1; }
  constexpr bool IsUsed(int64_t b, int64_t row) const {
    if (lattices.logit_lengths[b] == 0) return false;
    if (row == AddedRow()) return uses_added;
    return is_encoder ? row < lattices.logit_lengths[b] : row <= lattices.target_lengths[b];
  }
  constexpr const float* Logits(int64_t b, int64_t row) const {
    return row == AddedRow() ? added + b * lattices.classes
                             : given + (b * (rows - 1) + row) * lattices.classes;
  }
  // Of an array that is shaped like `probabilities`.
  constexpr float* RowOf(float* array, int64_t b, int64_t row) const {
    return array + (b * rows + row) * lattices.classes;
  }
  constexpr Matrix MatrixOf(float* array, int64_t b) const {
    return {RowOf(array, b, 0), rows, lattices.classes};
  }
  constexpr double LogProbability(int64_t b, int64_t row, int64_t v) const {
    return Logits(b, row)[v] - log_sums[b * rows + row];
  }
};

// Arrays by pair are (batch, encoder.rows, predictor.rows).
struct AddingJoiner {
  Side encoder;
  Side predictor;
  float* products;   // By pair.
  double* log_sums;  // By pair, if both of its rows are used.

  constexpr int64_t PairCount() const { return Pair(encoder.lattices.batch, 0, 0); }
  constexpr int64_t Pair(int64_t b, int64_t t, int64_t u) const {
    return (b * encoder.rows + t) * predictor.rows + u;
  }
  constexpr Matrix MatrixOf(float* by_pair, int64_t b) const {
    return {by_pair + Pair(b, 0, 0), encoder.rows, predictor.rows};
  }
  constexpr double Logit(int64_t b, int64_t t, int64_t u, int64_t v) const {
    return static_cast<double>(encoder.Logits(b, t)[v]) + predictor.Logits(b, u)[v];
  }
  constexpr double LogProbability(int64_t b, int64_t t, int64_t u, int64_t v) const {
    return Logit(b, t, u, v) - log_sums[Pair(b, t, u)];
  }
};

// log(e^term(0) + ... + e^term(count - 1))
template <typename Term>
CAIRN_PORTABLE double LogSumOf(int64_t count, Term term) {
  double top = -INFINITY, sum = 0;
  for (int64_t i = 0; i < count; ++i) top = term(i) > top ? term(i) : top;
  if (top == -INFINITY) return top;
  for (int64_t i = 0; i < count; ++i) sum += expf(static_cast<float>(term(i) - top));
  return top + logf(static_cast<float>(sum));
}

template <typename Device>
void NormalizeRows(Device& device, const Side& side, int64_t first, int64_t count) {
  const int64_t classes = side.lattices.classes;
  const auto normalize = [=] CAIRN_PORTABLE(int64_t index, typename Device::Team team) {
    const int64_t b = index / count;
    const int64_t row = first + index % count;
    float* probabilities = side.RowOf(side.probabilities, b, row);
    if (!side.IsUsed(b, row)) return Clear(team, probabilities, classes);
    const Softmax softmax = team.SoftmaxOf(side.Logits(b, row), classes);
    team.WriteSoftmax(side.Logits(b, row), classes, softmax, 1, probabilities);
    if (team.rank() == 0) side.log_sums[b * side.rows + row] = LogSum(softmax);
  };
  device.ForRows(side.lattices.batch * count, 100 + 2 * classes, normalize);
}

template <typename Device>
Side NewSide(Device& device, const SimpleTransducerProblem& p, bool is_encoder) {
  const TransducerLattices& all = p.lattices;
  const int64_t rows = (is_encoder ? all.frames : all.max_labels + 1) + 1;
  const Side side{all,
                  is_encoder,
                  (is_encoder ? p.predictor_only_scale : p.encoder_only_scale) > 0,
                  rows,
                  is_encoder ? p.encoder_logits : p.predictor_logits,
                  device.template Scratch<float>(all.batch * all.classes),
                  device.template Scratch<float>(all.batch * rows * all.classes),
                  device.template Scratch<double>(all.batch * rows)};
  NormalizeRows(device, side, 0, side.AddedRow());
  // The mean is left as a sum, since a softmax does not see a common factor.
  ForElements(device, all.batch * all.classes, [=] CAIRN_PORTABLE(int64_t i) {
    const int64_t b = i / side.lattices.classes;
    const int64_t v = i % side.lattices.classes;
    const auto term = [&](int64_t u) { return side.LogProbability(b, u, v); };
    const bool is_mean = !side.is_encoder && side.IsUsed(b, side.AddedRow());
    side.added[i] = is_mean ? LogSumOf(side.lattices.target_lengths[b] + 1, term) : 0;
  });
  NormalizeRows(device, side, side.AddedRow(), 1);
  return side;
}

// Both passes call this, as keeping its arrays in between would add to a step's peak memory.
template <typename Device>
AddingJoiner Join(Device& device, const SimpleTransducerProblem& p) {
  AddingJoiner joiner{NewSide(device, p, /*is_encoder=*/true),
                      NewSide(device, p, /*is_encoder=*/false), nullptr, nullptr};
  joiner.products = device.template Scratch<float>(joiner.PairCount());
  joiner.log_sums = device.template Scratch<double>(joiner.PairCount());
  for (int64_t b = 0; b < p.lattices.batch; ++b) {
    device.Multiply(joiner.encoder.MatrixOf(joiner.encoder.probabilities, b),
                    joiner.predictor.MatrixOf(joiner.predictor.probabilities, b).Transposed(),
                    joiner.MatrixOf(joiner.products, b), /*accumulate=*/false);
  }
  const auto normalize = [=] CAIRN_PORTABLE(int64_t row, typename Device::Team team) {
    const Side &encoder = joiner.encoder, &predictor = joiner.predictor;
    const int64_t b = row / encoder.rows;
    const int64_t t = row % encoder.rows;
    if (!encoder.IsUsed(b, t)) return;
    for (int64_t u = team.rank(); u < predictor.rows; u += team.size()) {
      if (!predictor.IsUsed(b, u)) continue;
      const auto logit = [&](int64_t v) { return joiner.Logit(b, t, u, v); };
      const float product = joiner.products[joiner.Pair(b, t, u)];
      joiner.log_sums[joiner.Pair(b, t, u)] =
          product < kLeastProduct
              ? LogSumOf(encoder.lattices.classes, logit)
              : encoder.log_sums[row] + predictor.log_sums[b * predictor.rows + u] + logf(product);
    }
  };
  device.ForRows(p.lattices.batch * joiner.encoder.rows, 30 * joiner.predictor.rows, normalize);
  return joiner;
}

template <typename Device>
void SimpleForward(Device& device, const SimpleTransducerProblem& p, float* loss) {
  const AddingJoiner joiner = Join(device, p);
  Steps* steps = device.template Scratch<Steps>(p.lattices.CellCount());
  const auto score = [=] CAIRN_PORTABLE(int64_t frame, typename Device::Team team) {
    const TransducerLattices& all = p.lattices;
    const int64_t b = frame / all.frames;
    const int64_t t = frame % all.frames;
    if (t >= all.logit_lengths[b]) return;
    for (int64_t u = team.rank(); u <= all.target_lengths[b]; u += team.size()) {
      const auto smoothed = [&](int64_t v) {
        // A term of scale 0 is left out, since it may be infinite or not computed.
        const auto term = [&](double scale, int64_t encoder_row, int64_t predictor_row) {
          return scale > 0 ? scale * joiner.LogProbability(b, encoder_row, predictor_row, v) : 0;
        };
        return term(p.JointScale(), t, u) +
               term(p.predictor_only_scale, joiner.encoder.AddedRow(), u) +
               term(p.encoder_only_scale, t, joiner.predictor.AddedRow());
      };
      steps[frame * all.band + u] = {
          smoothed(all.blank), u < all.target_lengths[b] ? smoothed(all.Target(b, u)) : -INFINITY};
    }
  };
  device.ForRows(p.lattices.batch * p.lattices.frames, 30 * p.lattices.band, score);
  SolveLattices(device, p.lattices, steps, loss, p.shares);
}

}  // namespace cairn::ops::transducer
