// Layer normalisation, which also changes the type and may apply an activation. A warp takes one
// row at a time, and its later passes over that row come from the cache.
#pragma once

#include "ops/cuda/layers/values.cuh"

namespace cairn::ops::layers {

// Calls visit(column) for the first column of each vector that this lane owns.
template <typename Visit>
__device__ void ForOwnColumns(int dim, Visit visit) {
#pragma unroll 2
  for (int column = Warp::rank() * kVector; column < dim; column += kWarp * kVector) visit(column);
}

// The backward pass finds these again, since it reads the row anyway.
struct RowStatistics {
  __device__ RowStatistics(const LayerNorm& p, int64_t row) {
    const auto mean_of = [&](auto term) {
      float sum = 0;
      ForOwnColumns(p.dim, [&](int column) {
        const Vector x = Load(p.x, row * p.dim + column);
#pragma unroll
        for (int i = 0; i < kVector; ++i) sum += term(x[i]);
      });
      return Warp::Sum(sum) / p.dim;
    };
    mean = mean_of([](float x) { return x; });
    const float variance = mean_of([&](float x) { return (x - mean) * (x - mean); });
    scale = 1 / sqrtf(variance + LayerNorm::kEpsilon);
  }

  __device__ float Normalized(float x) const { return (x - mean) * scale; }

  float mean;
  float scale;
};

static __global__ void LayerNormForward(LayerNorm p, Reals result) {
  const int dim = p.dim;
  ForAllRows(p.rows, [&](int64_t row) {
    const RowStatistics statistics(p, row);
    ForOwnColumns(dim, [&](int column) {
      Vector x = Load(p.x, row * dim + column);
      const Vector weight = Load(p.weight + column), bias = Load(p.bias + column);
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        x[i] = statistics.Normalized(x[i]) * weight[i] + bias[i];
        if (p.applies_silu) x[i] = Silu(x[i]);
      }
      Store(x, result, row * dim + column);
    });
  });
}

// Each warp sums its rows' share of the weight's and the bias's gradient in (2, dim) floats of
// shared memory. At the end the block adds those up as its part.
static __global__ void LayerNormBackward(LayerNorm p, Reals grad_result, Reals grad_x,
                                         float* grad_parts) {
  const int dim = p.dim;
  float* sums = SharedMemory<float>() + threadIdx.x / kWarp * 2 * dim;
  ForOwnColumns(dim, [&](int column) {
    Store(Vector{}, sums + column);
    Store(Vector{}, sums + dim + column);
  });
  ForAllRows(p.rows, [&](int64_t row) {
    const RowStatistics statistics(p, row);
    // The visitor gets the normalised x, the gradient ahead of the activation, and the weight.
    const auto for_columns = [&](auto visit) {
      ForOwnColumns(dim, [&](int column) {
        Vector x = Load(p.x, row * dim + column), gradient = Load(grad_result, row * dim + column);
        const Vector weight = Load(p.weight + column);
        const Vector bias = p.applies_silu ? Load(p.bias + column) : Vector{};
#pragma unroll
        for (int i = 0; i < kVector; ++i) {
          x[i] = statistics.Normalized(x[i]);
          if (p.applies_silu) gradient[i] *= SiluSlope(x[i] * weight[i] + bias[i]);
        }
        visit(column, x, gradient, weight);
      });
    };
    float along_ones = 0, along_x = 0;
    for_columns([&](int column, const Vector& x, const Vector& gradient, const Vector& weight) {
      Vector of_weight = Load(sums + column), of_bias = Load(sums + dim + column);
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        along_ones += gradient[i] * weight[i];
        along_x += gradient[i] * weight[i] * x[i];
        of_weight[i] += gradient[i] * x[i];
        of_bias[i] += gradient[i];
      }
      Store(of_weight, sums + column);
      Store(of_bias, sums + dim + column);
    });
    along_ones = Warp::Sum(along_ones) / dim;
    along_x = Warp::Sum(along_x) / dim;
    for_columns([&](int column, const Vector& x, Vector gradient, const Vector& weight) {
#pragma unroll
      for (int i = 0; i < kVector; ++i)
        gradient[i] = statistics.scale * (gradient[i] * weight[i] - along_ones - x[i] * along_x);
      Store(gradient, grad_x, row * dim + column);
    });
  });
  __syncthreads();
  for (int i = threadIdx.x; i < 2 * dim; i += blockDim.x) {
    float sum = 0;
    for (int warp = 0; warp < blockDim.x / kWarp; ++warp)
      sum += SharedMemory<float>()[warp * 2 * dim + i];
    grad_parts[blockIdx.x * 2 * dim + i] = sum;
  }
}

}  // namespace cairn::ops::layers
