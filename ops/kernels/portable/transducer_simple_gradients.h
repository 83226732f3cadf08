// The gradients of the loss in transducer_simple.h. For a row of either side, a class's gradient is
// how often the row's pairs expect the class, less how often the paths take it.
#pragma once

#include <cmath>
#include <cstdint>

#include "ops/kernels/portable/transducer_simple.h"

namespace cairn::ops::transducer {

// How much each pair's distribution counts in the loss. A pair has one of the two, and 0 in the
// other.
struct PairWeights {
  float* over_product;  // The weight divided by the pair's product, for a matrix product.
  float* from_logits;   // The weight itself, where that product is below kLeastProduct.
};

CAIRN_PORTABLE inline bool HasPath(const SimpleTransducerProblem& p, int64_t b) {
  const int64_t first = p.lattices.Cell(b, 0, 0);
  return first >= 0 && p.shares[first].Total() != 0;
}

template <typename Device>
PairWeights WeighPairs(Device& device, const SimpleTransducerProblem& p,
                       const AddingJoiner& joiner) {
  const PairWeights weights{device.template Scratch<float>(joiner.PairCount()),
                            device.template Scratch<float>(joiner.PairCount())};
  const auto weigh = [=] CAIRN_PORTABLE(int64_t row, typename Device::Team team) {
    const TransducerLattices& all = p.lattices;
    const int64_t b = row / joiner.encoder.rows;
    const int64_t t = row % joiner.encoder.rows;
    const StepShares* shares = p.shares + b * all.frames * all.band;
    const auto sum = [&](int64_t first, int64_t count, int64_t stride) {
      double total = 0;
      for (int64_t i = 0; i < count; ++i) total += shares[first + i * stride].Total();
      return total;
    };
    for (int64_t u = team.rank(); u < joiner.predictor.rows; u += team.size()) {
      const bool is_frame = t < all.frames, is_position = u < all.band;
      float weight = 0;
      if (joiner.encoder.IsUsed(b, t) && joiner.predictor.IsUsed(b, u)) {
        if (is_frame && is_position) weight = p.JointScale() * shares[t * all.band + u].Total();
        if (is_frame && !is_position)
          weight = p.encoder_only_scale * sum(t * all.band, all.band, 1);
        if (!is_frame && is_position)
          weight = p.predictor_only_scale * sum(u, all.frames, all.band);
      }
      const int64_t pair = joiner.Pair(b, t, u);
      const bool is_small = joiner.products[pair] < kLeastProduct;
      weights.over_product[pair] = is_small || weight == 0 ? 0 : weight / joiner.products[pair];
      weights.from_logits[pair] = is_small ? weight : 0;
    }
  };
  device.ForRows(p.lattices.batch * joiner.encoder.rows, 20 * joiner.predictor.rows, weigh);
  return weights;
}

// The weighted sum of the distributions of each row's pairs, shaped like side.probabilities.
template <typename Device>
float* ExpectedCounts(Device& device, const AddingJoiner& joiner, const PairWeights& weights,
                      const Side& side) {
  const Side other = side.is_encoder ? joiner.predictor : joiner.encoder;
  const int64_t batch = side.lattices.batch, classes = side.lattices.classes;
  float* all_counts = device.template Scratch<float>(batch * side.rows * classes);
  for (int64_t b = 0; b < batch; ++b) {
    const Matrix factors = joiner.MatrixOf(weights.over_product, b);
    device.Multiply(side.is_encoder ? factors : factors.Transposed(),
                    other.MatrixOf(other.probabilities, b), side.MatrixOf(all_counts, b),
                    /*accumulate=*/false);
  }
  const int64_t partners = other.rows;
  const auto finish = [=] CAIRN_PORTABLE(int64_t index, typename Device::Team team) {
    const int64_t b = index / side.rows;
    const int64_t row = index % side.rows;
    float* counts = side.RowOf(all_counts, b, row);
    const float* own = side.RowOf(side.probabilities, b, row);
    for (int64_t v = team.rank(); v < classes; v += team.size()) counts[v] *= own[v];
    for (int64_t partner = 0; partner < partners; ++partner) {
      const int64_t t = side.is_encoder ? row : partner;
      const int64_t u = side.is_encoder ? partner : row;
      const float weight = weights.from_logits[joiner.Pair(b, t, u)];
      if (weight == 0) continue;
      for (int64_t v = team.rank(); v < classes; v += team.size())
        counts[v] += weight * ShareFrom(joiner.LogProbability(b, t, u, v));
    }
  };
  device.ForRows(batch * side.rows, classes + 2 * partners, finish);
  return all_counts;
}

template <typename Device>
void WriteEncoderGradient(Device& device, const SimpleTransducerProblem& p, const Side& encoder,
                          float* expected, const float* grad_loss, float* grad_logits) {
  const auto write = [=] CAIRN_PORTABLE(int64_t frame, typename Device::Team team) {
    const TransducerLattices& all = p.lattices;
    const int64_t b = frame / all.frames;
    const int64_t t = frame % all.frames;
    float* gradient = grad_logits + frame * all.classes;
    if (!encoder.IsUsed(b, t) || !HasPath(p, b)) return Clear(team, gradient, all.classes);
    const float upstream = grad_loss[b];
    const float* counts = encoder.RowOf(expected, b, t);
    for (int64_t v = team.rank(); v < all.classes; v += team.size())
      gradient[v] = upstream * counts[v];
    const float per_step = upstream * (1 - p.predictor_only_scale);
    Subtract(team, gradient, all.blank, per_step);  // Every path leaves a frame by one blank.
    for (int64_t u = 0; u < all.target_lengths[b]; ++u)
      Subtract(team, gradient, all.Target(b, u), per_step * p.shares[frame * all.band + u].label);
  };
  device.ForRows(p.lattices.batch * p.lattices.frames, p.lattices.classes + 5 * p.lattices.band,
                 write);
}

// Turns the expected counts of the predictor's added row into the gradient of that row.
template <typename Device>
void SubtractStepsFromMean(Device& device, const SimpleTransducerProblem& p, const Side& predictor,
                           float* expected) {
  const auto subtract = [=] CAIRN_PORTABLE(int64_t b, typename Device::Team team) {
    const TransducerLattices& all = p.lattices;
    float* counts = predictor.RowOf(expected, b, predictor.AddedRow());
    Subtract(team, counts, all.blank, p.encoder_only_scale * all.logit_lengths[b]);
    for (int64_t u = 0; u < all.target_lengths[b]; ++u)
      Subtract(team, counts, all.Target(b, u), p.encoder_only_scale);
  };
  device.ForRows(p.lattices.batch, 5 * p.lattices.band, subtract);
}

// Adds what reaches position u through the predictor's mean distribution.
template <typename Team>
CAIRN_PORTABLE void AddThroughMean(Team team, const Side& predictor, int64_t b, int64_t u,
                                   const float* grad_mean, float upstream, float* gradient) {
  const int64_t classes = predictor.lattices.classes;
  const float* log_mean = predictor.Logits(b, predictor.AddedRow());
  float total = 0;
  for (int64_t v = team.rank(); v < classes; v += team.size()) {
    if (log_mean[v] == -INFINITY) continue;
    const float own_part = ShareFrom(predictor.LogProbability(b, u, v) - log_mean[v]);
    gradient[v] += upstream * grad_mean[v] * own_part;
    total += upstream * grad_mean[v] * own_part;
  }
  total = team.Sum(total);
  const float* own = predictor.RowOf(predictor.probabilities, b, u);
  for (int64_t v = team.rank(); v < classes; v += team.size()) gradient[v] -= total * own[v];
}

template <typename Device>
void WritePredictorGradient(Device& device, const SimpleTransducerProblem& p, const Side& predictor,
                            float* expected, const float* grad_loss, float* grad_logits) {
  if (predictor.uses_added) SubtractStepsFromMean(device, p, predictor, expected);
  const auto write = [=] CAIRN_PORTABLE(int64_t position, typename Device::Team team) {
    const TransducerLattices& all = p.lattices;
    const int64_t b = position / all.band;
    const int64_t u = position % all.band;
    float* gradient = grad_logits + position * all.classes;
    if (!predictor.IsUsed(b, u) || !HasPath(p, b)) return Clear(team, gradient, all.classes);
    const float upstream = grad_loss[b];
    const float* counts = predictor.RowOf(expected, b, u);
    for (int64_t v = team.rank(); v < all.classes; v += team.size())
      gradient[v] = upstream * counts[v];
    double blanks = 0;
    for (int64_t t = team.rank(); t < all.logit_lengths[b]; t += team.size())
      blanks += p.shares[all.Cell(b, t, u)].blank;
    const float per_step = upstream * (1 - p.encoder_only_scale);
    Subtract(team, gradient, all.blank, per_step * team.Sum(blanks));
    // Every path says each label once.
    if (u < all.target_lengths[b]) Subtract(team, gradient, all.Target(b, u), per_step);
    if (!predictor.uses_added) return;
    AddThroughMean(team, predictor, b, u, predictor.RowOf(expected, b, predictor.AddedRow()),
                   upstream, gradient);
  };
  device.ForRows(p.lattices.batch * p.lattices.band, 5 * (p.lattices.classes + p.lattices.frames),
                 write);
}

// Writes all of each gradient that is not null.
template <typename Device>
void SimpleBackward(Device& device, const SimpleTransducerProblem& p, const float* grad_loss,
                    float* grad_encoder, float* grad_predictor) {
  const AddingJoiner joiner = Join(device, p);
  const PairWeights weights = WeighPairs(device, p, joiner);
  if (grad_encoder) {
    float* expected = ExpectedCounts(device, joiner, weights, joiner.encoder);
    WriteEncoderGradient(device, p, joiner.encoder, expected, grad_loss, grad_encoder);
  }
  if (grad_predictor) {
    float* expected = ExpectedCounts(device, joiner, weights, joiner.predictor);
    WritePredictorGradient(device, p, joiner.predictor, expected, grad_loss, grad_predictor);
  }
}

}  // namespace cairn::ops::transducer
