// Pooling the 2-D LSTM's grid over the source axis, on any device (portable.h).
#pragma once

#include <cmath>
#include <cstdint>

#include "ops/kernels/lstm_2d.h"
#include "ops/kernels/portable.h"

namespace cairn::ops::lstm_2d {

// The points that one pooled vector is made from.
struct PooledRow {
  CAIRN_PORTABLE PooledRow(const Lstm2dProblem& p, const float* grid, const int32_t* lengths,
                           int64_t row)
      : hidden(p.hidden),
        offset(p.Point(row / p.batch, 0, row % p.batch) * hidden),
        stride(p.batch * hidden),
        points(grid + offset),
        length(lengths[row % p.batch]),
        pooled(p.mask_padding ? length : p.source_steps) {}

  CAIRN_PORTABLE float At(int64_t s, int64_t j) const { return points[s * stride + j]; }

  template <typename Team>
  CAIRN_PORTABLE float Dot(int64_t s, const float* vector, Team team) const {
    float sum = 0;
    for (int64_t j = team.rank(); j < hidden; j += team.size()) sum += At(s, j) * vector[j];
    return team.Sum(sum);
  }

  // The attention weight of point s is exp(Dot(s, query) - shift) * scale.
  template <typename Team>
  CAIRN_PORTABLE void Softmax(const float* query, Team team, float& shift, float& scale) const {
    float sum = 0;
    shift = -INFINITY;
    for (int64_t s = 0; s < pooled; ++s) {
      const float energy = Dot(s, query, team);
      const float top = fmaxf(shift, energy);
      sum = sum * expf(shift - top) + expf(energy - top);
      shift = top;
    }
    scale = 1 / sum;
  }

  int64_t hidden;
  int64_t offset;
  int64_t stride;
  const float* points;
  int64_t length;
  int64_t pooled;  // How many points kMax and kWeighted see.
};

template <typename Device>
Matrix Queries(Device& device, const Lstm2dProblem& p) {
  if (p.pooling != Pooling::kWeighted) return {};
  const Matrix queries = NewMatrix(device, p.target_steps * p.batch, p.hidden);
  device.Multiply({p.target, queries.rows, p.target_size},
                  ConstMatrix{p.attention_weights, p.target_size, p.hidden}, queries, false);
  return queries;
}

template <typename Device>
void Pool(Device& device, const Lstm2dProblem& p, const Lstm2dResults& r, const int32_t* lengths) {
  const Matrix queries = Queries(device, p);
  const auto pool = [=] CAIRN_PORTABLE(int64_t row, typename Device::Team team) {
    const PooledRow y(p, r.grid, lengths, row);
    float* out = r.pooled + row * p.hidden;
    for (int64_t j = team.rank(); j < p.hidden; j += team.size()) {
      float value = 0;
      if (p.pooling == Pooling::kLast && y.length > 0) value = y.At(y.length - 1, j);
      for (int64_t s = 0; p.pooling == Pooling::kAverage && s < y.length; ++s) {
        value += y.At(s, j) / y.length;
      }
      for (int64_t s = 0; p.pooling == Pooling::kMax && s < y.pooled; ++s) {
        if (s == 0 || y.At(s, j) > value || std::isnan(y.At(s, j))) value = y.At(s, j);
      }
      out[j] = value;
    }
    if (p.pooling != Pooling::kWeighted) return;
    float shift = 0;
    float scale = 0;
    y.Softmax(queries.Row(row), team, shift, scale);
    for (int64_t s = 0; s < y.length; ++s) {
      const float weight = expf(y.Dot(s, queries.Row(row), team) - shift) * scale;
      for (int64_t j = team.rank(); j < p.hidden; j += team.size()) out[j] += weight * y.At(s, j);
    }
  };
  device.ForRows(p.target_steps * p.batch, 4 * p.source_steps * p.hidden, pool);
}

// Writes the gradient that reaches each unpadded point from outside the grid. Returns that of the
// queries, for kWeighted.
template <typename Device>
Matrix Unpool(Device& device, const Lstm2dProblem& p, const Lstm2dResults& r,
              const Lstm2dGradients& g, const int32_t* lengths, float* grad_grid) {
  const Matrix queries = Queries(device, p);
  const Matrix grad_queries = NewMatrix(device, queries.rows, queries.columns);
  const auto unpool = [=] CAIRN_PORTABLE(int64_t row, typename Device::Team team) {
    const PooledRow y(p, r.grid, lengths, row);
    const float* out = r.pooled + row * p.hidden;
    const float* grad_out = g.pooled + row * p.hidden;
    float* grad_y = grad_grid + y.offset;
    for (int64_t j = team.rank(); j < p.hidden; j += team.size()) {
      int64_t ties = 0;
      for (int64_t s = 0; p.pooling == Pooling::kMax && s < y.pooled; ++s)
        ties += y.At(s, j) == out[j];
      for (int64_t s = 0; s < y.length; ++s) {
        float share = 0;
        if (p.pooling == Pooling::kLast) share = s == y.length - 1;
        if (p.pooling == Pooling::kAverage) share = 1.0F / y.length;
        if (p.pooling == Pooling::kMax && y.At(s, j) == out[j]) share = 1.0F / ties;
        grad_y[s * y.stride + j] = g.grid[y.offset + s * y.stride + j] + share * grad_out[j];
      }
    }
    if (p.pooling != Pooling::kWeighted) return;
    const float* query = queries.Row(row);
    float shift = 0;
    float scale = 0;
    y.Softmax(query, team, shift, scale);
    float mean = 0;
    for (int64_t j = team.rank(); j < p.hidden; j += team.size()) {
      mean += grad_out[j] * out[j];
      grad_queries.Row(row)[j] = 0;
    }
    mean = team.Sum(mean);
    for (int64_t s = 0; s < y.length; ++s) {
      const float weight = expf(y.Dot(s, query, team) - shift) * scale;
      const float grad_energy = weight * (y.Dot(s, grad_out, team) - mean);
      for (int64_t j = team.rank(); j < p.hidden; j += team.size()) {
        grad_y[s * y.stride + j] += weight * grad_out[j] + grad_energy * query[j];
        grad_queries.Row(row)[j] += grad_energy * y.At(s, j);
      }
    }
  };
  device.ForRows(p.target_steps * p.batch, 6 * p.source_steps * p.hidden, unpool);
  return grad_queries;
}

}  // namespace cairn::ops::lstm_2d
