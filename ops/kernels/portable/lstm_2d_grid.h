// The 2-D LSTM's recurrence, on any device (portable.h). The points of one anti-diagonal are
// independent and share their matrix products. The input products are made once per axis, not per
// point: [source, target] * W is the sum of two halves.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "ops/kernels/lstm_2d.h"
#include "ops/kernels/portable.h"
#include "ops/kernels/portable/lstm_2d_pooling.h"

namespace cairn::ops::lstm_2d {

// The points with u + s = sum. Row (u - first_u) * batch + b of a scratch matrix belongs to one.
struct Diagonal {
  constexpr Diagonal(const Lstm2dProblem& p, int64_t sum)
      : sum(sum),
        batch(p.batch),
        first_u(std::max<int64_t>(0, sum - p.source_steps + 1)),
        rows((std::min(sum + 1, p.target_steps) - first_u) * batch) {}

  constexpr int64_t U(int64_t row) const { return first_u + row / batch; }
  constexpr int64_t RowOf(int64_t u, int64_t b) const { return (u - first_u) * batch + b; }

  int64_t sum;
  int64_t batch;
  int64_t first_u;
  int64_t rows;
};

// One point, with its neighbours' cells; null stands for zeros.
struct Point {
  constexpr Point(const Lstm2dProblem& p, const Lstm2dResults& r, const Diagonal& diagonal,
                  int64_t row)
      : u(diagonal.U(row)), s(diagonal.sum - u), b(row % p.batch), index(p.Point(u, s, b)) {
    const auto cell = [&](const float* state, int64_t at) {
      return state + (5 * at + 4) * p.hidden;
    };
    if (s > 0) left_c = cell(r.state, p.Point(u, s - 1, b));
    if (u > 0) up_c = cell(r.state, p.Point(u - 1, s, b));
    if (u == 0 && p.previous_state) up_c = cell(p.previous_state, index);
  }

  int64_t u;
  int64_t s;
  int64_t b;
  int64_t index;
  const float* left_c = nullptr;
  const float* up_c = nullptr;
};

inline int64_t MostRows(const Lstm2dProblem& p) {
  return std::min(p.source_steps, p.target_steps) * p.batch;
}

inline ConstMatrix Weights(const Lstm2dProblem& p, const float* data, int64_t rows) {
  return {data, rows, 5 * p.hidden};
}

template <typename Device>
const int32_t* SourceLengths(Device& device, const Lstm2dProblem& p) {
  int32_t* lengths = device.template Scratch<int32_t>(p.batch);
  device.ForRows(p.batch, p.source_steps,
                 [=] CAIRN_PORTABLE(int64_t b, typename Device::Team team) {
                   if (team.rank() != 0) return;
                   lengths[b] = 0;
                   for (int64_t s = 0; s < p.source_steps; ++s)
                     lengths[b] += p.source_mask[s * p.batch + b] != 0;
                 });
  return lengths;
}

// Each row receives the outputs of its point's left and upper neighbours. With `lengths`, padded
// points get zeros.
template <typename Device>
void GatherNeighbours(Device& device, const Lstm2dProblem& p, const Lstm2dResults& r,
                      const Diagonal& diagonal, const int32_t* lengths, Matrix left, Matrix up) {
  const auto gather = [=] CAIRN_PORTABLE(int64_t row, typename Device::Team team) {
    const Point at(p, r, diagonal, row);
    const bool wanted = !lengths || at.s < lengths[at.b];
    const float* above = at.u > 0 ? r.grid : p.previous_output;
    const int64_t above_index = p.Point(at.u > 0 ? at.u - 1 : 0, at.s, at.b);
    for (int64_t j = team.rank(); j < p.hidden; j += team.size()) {
      left.Row(row)[j] = wanted && at.s > 0 ? r.grid[(at.index - p.batch) * p.hidden + j] : 0;
      up.Row(row)[j] = wanted && above ? above[above_index * p.hidden + j] : 0;
    }
  };
  device.ForRows(diagonal.rows, p.hidden, gather);
}

template <typename Device>
void Forward(Device& device, const Lstm2dProblem& p, const Lstm2dResults& r) {
  const int64_t size = p.hidden;
  const int32_t* lengths = SourceLengths(device, p);
  const ConstMatrix weights = Weights(p, p.input_weights, p.source_size + p.target_size);
  const Matrix from_source = NewMatrix(device, p.source_steps * p.batch, 5 * size);
  const Matrix from_target = NewMatrix(device, p.target_steps * p.batch, 5 * size);
  device.Multiply({p.source, from_source.rows, p.source_size}, weights.Rows(0, p.source_size),
                  from_source, false);
  device.Multiply({p.target, from_target.rows, p.target_size},
                  weights.Rows(p.source_size, p.target_size), from_target, false);
  const auto horizontal = device.Prepare(Weights(p, p.horizontal_weights, size));
  const auto vertical = device.Prepare(Weights(p, p.vertical_weights, size));
  const Matrix left = NewMatrix(device, MostRows(p), size);
  const Matrix up = NewMatrix(device, MostRows(p), size);
  const Matrix recurrent = NewMatrix(device, MostRows(p), 5 * size);

  for (int64_t sum = 0; sum < p.source_steps + p.target_steps - 1; ++sum) {
    const Diagonal diagonal(p, sum);
    const int64_t rows = diagonal.rows;
    GatherNeighbours(device, p, r, diagonal, nullptr, left, up);
    device.Multiply(left.Rows(0, rows), horizontal, recurrent.Rows(0, rows), false);
    device.Multiply(up.Rows(0, rows), vertical, recurrent.Rows(0, rows), true);
    device.ForRows(rows, 150 * size, [=] CAIRN_PORTABLE(int64_t row, typename Device::Team team) {
      const Point at(p, r, diagonal, row);
      const bool padded = at.s >= lengths[at.b];
      const float* source = from_source.Row(at.s * p.batch + at.b);
      const float* target = from_target.Row(at.u * p.batch + at.b);
      float* state = r.state + at.index * 5 * size;
      for (int64_t j = team.rank(); j < size; j += team.size()) {
        const auto sum_at = [&](int64_t k) {
          return source[k] + target[k] + recurrent.Row(row)[k];
        };
        for (int64_t k = j; k < 4 * size; k += size) {
          state[k] = padded && p.mask_padding ? 0 : Logistic(sum_at(k));
        }
        const float candidate = padded ? 0 : tanhf(sum_at(4 * size + j));
        const float mix = state[2 * size + j];
        const float before =
            mix * (at.up_c ? at.up_c[j] : 0) + (1 - mix) * (at.left_c ? at.left_c[j] : 0);
        const float c = padded ? 0 : state[j] * candidate + state[size + j] * before;
        state[4 * size + j] = c;
        r.grid[at.index * size + j] = padded ? 0 : state[3 * size + j] * tanhf(c);
        if (r.candidates) r.candidates[at.index * size + j] = candidate;
      }
    });
  }
  Pool(device, p, r, lengths);
}

// The gradients of the pre-activations, summed over the other axis.
struct AxisGradients {
  Matrix source;
  Matrix target;
};

// What one diagonal passes back to its left and upper neighbours, by its own rows.
struct PassedBack {
  Matrix left_y;
  Matrix up_y;
  Matrix left_c;
  Matrix up_c;
};

template <typename Device>
void ReverseDiagonal(Device& device, const Lstm2dProblem& p, const Lstm2dResults& r,
                     const Diagonal& diagonal, const int32_t* lengths, const float* grad_grid,
                     const PassedBack& received, const PassedBack& passed, Matrix grad_gates,
                     const AxisGradients& sums) {
  const int64_t size = p.hidden;
  const Diagonal later(p, diagonal.sum + 1);
  const auto reverse = [=] CAIRN_PORTABLE(int64_t row, typename Device::Team team) {
    const Point at(p, r, diagonal, row);
    float* grad = grad_gates.Row(row);
    if (at.s >= lengths[at.b]) {
      for (int64_t k = team.rank(); k < 5 * size; k += team.size()) grad[k] = 0;
      return;
    }
    const float* state = r.state + at.index * 5 * size;
    for (int64_t j = team.rank(); j < size; j += team.size()) {
      float dy = grad_grid[at.index * size + j];
      float dc = 0;
      if (at.s + 1 < lengths[at.b]) {
        dy += received.left_y.Row(later.RowOf(at.u, at.b))[j];
        dc += received.left_c.Row(later.RowOf(at.u, at.b))[j];
      }
      if (at.u + 1 < p.target_steps) {
        dy += received.up_y.Row(later.RowOf(at.u + 1, at.b))[j];
        dc += received.up_c.Row(later.RowOf(at.u + 1, at.b))[j];
      }
      const float input = state[j];
      const float forget = state[size + j];
      const float mix = state[2 * size + j];
      const float output = state[3 * size + j];
      const float squashed = tanhf(state[4 * size + j]);
      const float candidate = r.candidates[at.index * size + j];
      const float left_c = at.left_c ? at.left_c[j] : 0;
      const float up_c = at.up_c ? at.up_c[j] : 0;
      dc += dy * output * (1 - squashed * squashed);
      grad[j] = dc * candidate * input * (1 - input);
      grad[size + j] = dc * (mix * up_c + (1 - mix) * left_c) * forget * (1 - forget);
      grad[2 * size + j] = dc * forget * (up_c - left_c) * mix * (1 - mix);
      grad[3 * size + j] = dy * squashed * output * (1 - output);
      grad[4 * size + j] = dc * input * (1 - candidate * candidate);
      passed.left_c.Row(row)[j] = dc * forget * (1 - mix);
      passed.up_c.Row(row)[j] = dc * forget * mix;
      // No other point of this diagonal has the same s or u.
      for (int64_t k = j; k < 5 * size; k += size) {
        sums.source.Row(at.s * p.batch + at.b)[k] += grad[k];
        sums.target.Row(at.u * p.batch + at.b)[k] += grad[k];
      }
    }
  };
  device.ForRows(diagonal.rows, 80 * size, reverse);
}

template <typename Device>
void WriteInputGradients(Device& device, const Lstm2dProblem& p, const Lstm2dGradients& g,
                         const int32_t* lengths, const AxisGradients& sums, Matrix grad_queries) {
  const ConstMatrix weights = Weights(p, p.input_weights, p.source_size + p.target_size);
  const ConstMatrix target{p.target, sums.target.rows, p.target_size};
  const bool weighted = p.pooling == Pooling::kWeighted;
  if (g.source) {
    device.Multiply(sums.source, weights.Rows(0, p.source_size).Transposed(),
                    {g.source, sums.source.rows, p.source_size}, false);
  }
  if (g.target) {
    const Matrix grad_target{g.target, target.rows, p.target_size};
    device.Multiply(sums.target, weights.Rows(p.source_size, p.target_size).Transposed(),
                    grad_target, false);
    const ConstMatrix attention{p.attention_weights, p.target_size, p.hidden};
    if (weighted) device.Multiply(grad_queries, attention.Transposed(), grad_target, true);
  }
  if (g.attention_weights) {
    device.Multiply(target.Transposed(), ConstMatrix(grad_queries),
                    {g.attention_weights, p.target_size, p.hidden}, false);
  }
  if (!g.input_weights) return;
  // Padding may hold NaN, which a zero gradient would not cancel.
  const Matrix source = NewMatrix(device, sums.source.rows, p.source_size);
  device.ForRows(source.rows, p.source_size,
                 [=] CAIRN_PORTABLE(int64_t row, typename Device::Team team) {
                   const bool padded = row / p.batch >= lengths[row % p.batch];
                   for (int64_t j = team.rank(); j < p.source_size; j += team.size()) {
                     source.Row(row)[j] = padded ? 0 : p.source[row * p.source_size + j];
                   }
                 });
  const Matrix grad_weights{g.input_weights, weights.rows, weights.columns};
  device.Multiply(source.Transposed(), ConstMatrix(sums.source),
                  grad_weights.Rows(0, p.source_size), false);
  device.Multiply(target.Transposed(), ConstMatrix(sums.target),
                  grad_weights.Rows(p.source_size, p.target_size), false);
}

template <typename Device>
void Backward(Device& device, const Lstm2dProblem& p, const Lstm2dResults& r,
              const Lstm2dGradients& g) {
  const int64_t size = p.hidden;
  const int32_t* lengths = SourceLengths(device, p);
  float* grad_grid = device.template Scratch<float>(p.Point(p.target_steps, 0, 0) * size);
  const Matrix grad_queries = Unpool(device, p, r, g, lengths, grad_grid);

  const AxisGradients sums = {NewMatrix(device, p.source_steps * p.batch, 5 * size),
                              NewMatrix(device, p.target_steps * p.batch, 5 * size)};
  const Matrix grad_horizontal{g.horizontal_weights, size, 5 * size};
  const Matrix grad_vertical{g.vertical_weights, size, 5 * size};
  for (const Matrix& sum : {sums.source, sums.target, grad_horizontal, grad_vertical}) {
    FillZero(device, sum.data, sum.rows * sum.columns);
  }
  const auto horizontal = device.Prepare(Weights(p, p.horizontal_weights, size).Transposed());
  const auto vertical = device.Prepare(Weights(p, p.vertical_weights, size).Transposed());
  const auto scratch = [&] { return NewMatrix(device, MostRows(p), size); };
  PassedBack received = {scratch(), scratch(), scratch(), scratch()};
  PassedBack passed = {scratch(), scratch(), scratch(), scratch()};
  const Matrix all_grad_gates = NewMatrix(device, MostRows(p), 5 * size);

  for (int64_t sum = p.source_steps + p.target_steps - 2; sum >= 0; --sum) {
    const Diagonal diagonal(p, sum);
    ReverseDiagonal(device, p, r, diagonal, lengths, grad_grid, received, passed, all_grad_gates,
                    sums);
    const ConstMatrix grad_gates = all_grad_gates.Rows(0, diagonal.rows);
    // These two hold the neighbours' outputs first, and then their gradients.
    const Matrix left = passed.left_y.Rows(0, diagonal.rows);
    const Matrix up = passed.up_y.Rows(0, diagonal.rows);
    GatherNeighbours(device, p, r, diagonal, lengths, left, up);
    if (grad_horizontal.data) device.Multiply(left.Transposed(), grad_gates, grad_horizontal, true);
    if (grad_vertical.data) device.Multiply(up.Transposed(), grad_gates, grad_vertical, true);
    device.Multiply(grad_gates, horizontal, left, false);
    device.Multiply(grad_gates, vertical, up, false);
    std::swap(received, passed);
  }
  WriteInputGradients(device, p, g, lengths, sums, grad_queries);
}

}  // namespace cairn::ops::lstm_2d
