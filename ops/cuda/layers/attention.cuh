// The steps between the products of self-attention with relative positions.
#pragma once

#include "ops/cuda/layers/values.cuh"

namespace cairn::ops::layers {

// Calls visit(projected, by_head, column, is_real) for each vector of each frame's queries, with
// its places in those two arrays. The first is -1 in the rows that only fill up `by_head`.
template <typename Visit>
__device__ void ForQueryVectors(const Attention& p, Visit visit) {
  const int dim = p.heads * p.size, size = p.size;
  ForAllRows(p.batch * p.rows(), [&](int64_t row) {
    const int b = static_cast<int>(row) / static_cast<int>(p.rows()), t = row - b * p.rows();
    const bool is_real = t < p.frames && t < p.lengths[b];
    for (int column = Warp::rank() * kVector; column < dim; column += kWarp * kVector) {
      visit(t < p.frames ? (b * p.frames + t) * 3 * dim + column : -1,
            (column / size * p.batch * p.rows() + row) * size + column % size, column, is_real);
    }
  });
}

static __global__ void SplitHeadsKernel(Attention p, Reals projected, const float* content_bias,
                                        const float* position_bias, Reals by_head) {
  const int64_t dim = p.heads * p.size, part = p.batch * p.rows() * dim;
  ForQueryVectors(p, [&](int64_t from, int64_t to, int column, bool is_real) {
    Vector by_content{}, by_position{}, keys{}, values{};
    if (is_real) {
      const Vector queries = Load(projected, from);
      keys = Load(projected, from + dim);
      values = Load(projected, from + 2 * dim);
      by_content = Load(content_bias + column);
      by_position = Load(position_bias + column);
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        by_content[i] += queries[i];
        by_position[i] += queries[i];
      }
    }
    Store(by_content, by_head, to);
    Store(by_position, by_head, to + part);
    Store(keys, by_head, to + 2 * part);
    Store(values, by_head, to + 3 * part);
  });
}

static __global__ void JoinHeadGradientsKernel(Attention p, Reals by_head, Reals projected) {
  const int64_t dim = p.heads * p.size, part = p.batch * p.rows() * dim;
  ForQueryVectors(p, [&](int64_t to, int64_t from, int, bool) {
    if (to < 0) return;
    Vector queries = Load(by_head, from);
    const Vector by_position = Load(by_head, from + part);
    const Vector keys = Load(by_head, from + 2 * part), values = Load(by_head, from + 3 * part);
#pragma unroll
    for (int i = 0; i < kVector; ++i) queries[i] += by_position[i];
    Store(queries, projected, to);
    Store(keys, projected, to + dim);
    Store(values, projected, to + 2 * dim);
  });
}

// One row of the scores. A query in the padding sees no key.
struct Query {
  __device__ Query(const Attention& p, int64_t row) {
    const unsigned rows = p.rows();
    const int t = static_cast<unsigned>(row) % rows;
    const int64_t length = p.lengths[static_cast<unsigned>(row) / rows % static_cast<int>(p.batch)];
    if (t >= length || t >= p.frames) return;
    end = length < p.frames ? length : p.frames;
    shift = p.frames - 1 - t;
    if (p.window.chunk <= 0) return;
    const int64_t chunk_start = t - t % p.window.chunk;
    if (p.window.chunk < end - chunk_start) end = chunk_start + p.window.chunk;
    if (p.window.left_context >= 0 && chunk_start > p.window.left_context)
      begin = chunk_start - p.window.left_context;
  }

  __device__ bool Sees(int key) const { return key >= begin && key < end; }

  int begin = 0;
  int end = 0;
  int shift = 0;  // From a key to the column of its distance.
};

// Calls visit(key) for this lane's keys. Unrolled, several reads are under way at once.
template <typename Visit>
__device__ void ForOwnKeys(int keys, Visit visit) {
#pragma unroll 4
  for (int key = Warp::rank(); key < keys; key += kWarp) visit(key);
}

// A warp keeps its row in shared memory between the three passes of the softmax.
template <typename T>
__global__ void WeighKernel(Attention p, T* __restrict__ all_scores,
                            const T* __restrict__ all_by_distance, Mask mask,
                            T* __restrict__ kept) {
  const int keys = p.rows();
  const float scale = 1 / sqrtf(p.size);
  const DropoutFactors dropout(mask, 1);
  float* own = SharedMemory<float>() + threadIdx.x / kWarp * keys;
  ForAllRows(p.heads * p.batch * keys, [&](int64_t row) {
    const Query query(p, row);
    T* scores = all_scores + row * keys;
    const T* by_distance = all_by_distance + 2 * row * keys + query.shift;
    float top = -INFINITY, sum = 0;
    ForOwnKeys(query.end, [&](int key) {
      const float score = (Get(scores + key) + Get(by_distance + key)) * scale;
      own[key] = key < query.begin ? -INFINITY : score;
      top = fmaxf(top, own[key]);
    });
    top = Warp::Max(top);
    ForOwnKeys(query.end, [&](int key) { sum += own[key] = expf(own[key] - top); });
    const float share = 1 / Warp::Sum(sum);
    ForOwnKeys(keys, [&](int key) {
      const float weight = key < query.end ? own[key] * share : 0;
      Put(weight, scores + key);
      if (mask.seed) Put(weight * dropout.At(row * keys + key), kept + row * keys + key);
    });
  });
}

template <typename T>
__global__ void WeighBackwardKernel(Attention p, const T* __restrict__ all_weights,
                                    const T* __restrict__ all_kept, T* __restrict__ all_gradients,
                                    T* __restrict__ all_by_distance) {
  const int keys = p.rows();
  const float scale = 1 / sqrtf(p.size);
  float* own = SharedMemory<float>() + threadIdx.x / kWarp * keys;
  ForAllRows(p.heads * p.batch * keys, [&](int64_t row) {
    const Query query(p, row);
    const T *weights = all_weights + row * keys, *kept = all_kept + row * keys;
    T *gradients = all_gradients + row * keys, *by_distance = all_by_distance + 2 * row * keys;
    float sum = 0;
    ForOwnKeys(query.end,
               [&](int key) { sum += own[key] = Get(kept + key) * Get(gradients + key); });
    sum = Warp::Sum(sum);
    ForOwnKeys(keys, [&](int key) {
      const float gradient = query.Sees(key) ? (own[key] - Get(weights + key) * sum) * scale : 0;
      Put(gradient, gradients + key);
      Put(gradient, by_distance + query.shift + key);
      // The other half of the row is for distances that this query has to no key.
      Put(0, by_distance + (key < query.shift ? key : keys + key));
    });
  });
}

}  // namespace cairn::ops::layers
