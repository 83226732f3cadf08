#include "ops/layers/attention.h"

#include <algorithm>
#include <cmath>

#include "ops/kernels/cpu/matrix.h"
#include "ops/kernels/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/layers/attention.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

#include "ops/kernels/cpu/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cairn::ops::HWY_NAMESPACE {
namespace {

// Queries are taken in bands. A band meets only `length + kBand - 1` of the distances, and its
// scores stay in the cache.
constexpr int64_t kBand = 48;

// One head of one sequence.
struct Head {
  Head(const AttentionProblem& p, int64_t task)
      : p(p),
        b(task / p.heads),
        size(p.dim / p.heads),
        column(task % p.heads * size),
        length(p.lengths[b]),
        scale(1 / std::sqrt(static_cast<float>(size))),
        by_content(length, size),
        by_position(length, size) {
    const ConstMatrix queries = Part(p.projected, 3, 0);
    for (int64_t i = 0; i < length; ++i) {
      for (int64_t j = 0; j < size; j += kLanes) {
        const int64_t n = size - j;
        const Vector query = Load(queries.Row(i) + j, n);
        Store((query + Load(p.content_bias + column + j, n)) * Splat(scale), by_content->Row(i) + j,
              n);
        Store((query + Load(p.position_bias + column + j, n)) * Splat(scale),
              by_position->Row(i) + j, n);
      }
    }
  }

  // This head's columns of one of the `parts` in a (batch, frames, parts * dim) array.
  template <typename T>
  MatrixView<T> Part(T* all, int64_t parts, int64_t part) const {
    return {all + (b * p.frames * parts + part) * p.dim + column, length, size, parts * p.dim};
  }

  // The rows of a (2 * frames, dim) array for the distances that a band meets. Its query i meets
  // key j at the row `rows - 1 - i + j` of these.
  template <typename T>
  MatrixView<T> Distances(T* all, int64_t first, int64_t rows) const {
    return {all + (p.frames - first - rows) * p.dim + column, length + rows - 1, size, p.dim};
  }

  const AttentionProblem& p;
  const int64_t b, size, column, length;
  const float scale;
  const ScratchMatrix by_content, by_position;  // The queries with each bias, scaled.
};

void Clear(Matrix matrix) {
  for (int64_t i = 0; i < matrix.rows; ++i) std::fill_n(matrix.Row(i), matrix.columns, 0.0F);
}

void HideOutside(const AttentionWindow& window, int64_t query, float* scores, int64_t count) {
  if (window.chunk <= 0) return;
  const int64_t start = query - query % window.chunk;
  if (window.chunk < count - start)
    std::fill(scores + start + window.chunk, scores + count, -INFINITY);
  if (window.left_context >= 0 && window.left_context < start)
    std::fill_n(scores, start - window.left_context, -INFINITY);
}

// row = softmax(row + addend)
void Softmax(float* row, const float* addend, int64_t count) {
  Vector top = Splat(-INFINITY), sum = Splat(0);
  for (int64_t j = 0; j < count; j += kLanes) {
    const Vector score = Load(row + j, count - j, -INFINITY) + Load(addend + j, count - j);
    Store(score, row + j, count - j);
    top = hn::Max(top, score);
  }
  top = hn::MaxOfLanes(Floats(), top);
  for (int64_t j = 0; j < count; j += kLanes) {
    const Vector weight = Exp(Load(row + j, count - j, -INFINITY) - top);
    Store(weight, row + j, count - j);
    sum = sum + weight;
  }
  const Vector inverse = Splat(1) / hn::SumOfLanes(Floats(), sum);
  for (int64_t j = 0; j < count; j += kLanes)
    Store(Load(row + j, count - j) * inverse, row + j, count - j);
}

// From the gradient of the weights to that of the scores, which is also written to `copy`.
void ReverseSoftmax(const float* weights, float* gradient, float* copy, int64_t count) {
  Vector mean = Splat(0);
  for (int64_t j = 0; j < count; j += kLanes)
    mean = hn::MulAdd(Load(weights + j, count - j), Load(gradient + j, count - j), mean);
  mean = hn::SumOfLanes(Floats(), mean);
  for (int64_t j = 0; j < count; j += kLanes) {
    const Vector result = Load(weights + j, count - j) * (Load(gradient + j, count - j) - mean);
    Store(result, gradient + j, count - j);
    Store(result, copy + j, count - j);
  }
}

int64_t CyclesOf(const AttentionProblem& p) { return p.batch * p.frames * p.frames * p.dim / 4; }

}  // namespace

void Attend(const AttentionProblem& p, float* result, float* saved) {
  ParallelFor(p.batch * p.heads, CyclesOf(p), [&](int64_t task) HWY_ATTR {
    const Head head(p, task);
    const int64_t length = head.length;
    const Matrix mixed = head.Part(result, 1, 0);
    Clear(mixed.Rows(length, p.frames - length));
    const PackedMatrix keys(head.Part(p.projected, 3, 1).Transposed());
    const PackedMatrix values(head.Part(p.projected, 3, 2));
    const ScratchMatrix own_weights(kBand, length), shifted(kBand, length + kBand);
    for (int64_t first = 0; first < length; first += kBand) {
      const int64_t rows = std::min(kBand, length - first);
      const Matrix weights =
          saved ? Matrix{saved + task * p.frames * p.frames + first * length, rows, length}
                : own_weights->Rows(0, rows);
      Multiply(head.by_content->Rows(first, rows), keys, weights);
      Multiply(head.by_position->Rows(first, rows),
               head.Distances(p.distances, first, rows).Transposed(),
               shifted->Rows(0, rows).Columns(0, length + rows - 1), /*accumulate=*/false);
      for (int64_t i = 0; i < rows; ++i) {
        HideOutside(p.window, first + i, weights.Row(i), length);
        Softmax(weights.Row(i), shifted->Row(i) + rows - 1 - i, length);
      }
      Multiply(weights, values, mixed.Rows(first, rows));
    }
  });
}

void AttendGradient(const AttentionProblem& p, const float* saved, const float* grad_result,
                    float* grad_projected, float* grad_shared) {
  ParallelFor(p.batch * p.heads, 2 * CyclesOf(p), [&](int64_t task) HWY_ATTR {
    const Head head(p, task);
    const int64_t length = head.length, size = head.size, shared_rows = 2 * p.frames + 2;
    const auto grad_part = [&](int64_t part) { return head.Part(grad_projected, 3, part); };
    float* shared = grad_shared + head.b * shared_rows * p.dim;
    Clear({shared + head.column, shared_rows, size, p.dim});
    for (int64_t part = 0; part < 3; ++part) Clear(grad_part(part).Rows(length, p.frames - length));
    if (length == 0) return;

    const ConstMatrix given = head.Part(grad_result, 1, 0);
    const ConstMatrix weights{saved + task * p.frames * p.frames, length, length};
    const ScratchMatrix scores(length, length), shifted(kBand, length + kBand);
    const ScratchMatrix by_position(length, size);
    Multiply(weights.Transposed(), given, grad_part(2), false);
    Multiply(given, head.Part(p.projected, 3, 2).Transposed(), *scores, false);
    for (int64_t first = 0; first < length; first += kBand) {
      const int64_t rows = std::min(kBand, length - first);
      const Matrix band = shifted->Rows(0, rows).Columns(0, length + rows - 1);
      Clear(band);
      for (int64_t i = 0; i < rows; ++i)
        ReverseSoftmax(weights.Row(first + i), scores->Row(first + i), band.Row(i) + rows - 1 - i,
                       length);
      Multiply(band, head.Distances(p.distances, first, rows), by_position->Rows(first, rows),
               false);
      Multiply(band.Transposed(), head.by_position->Rows(first, rows),
               head.Distances(shared, first, rows), true);
    }
    Multiply(scores->Transposed(), *head.by_content, grad_part(1), false);
    const Matrix queries = grad_part(0);
    Multiply(*scores, head.Part(p.projected, 3, 1), queries, false);
    float* biases = shared + 2 * p.frames * p.dim + head.column;
    for (int64_t j = 0; j < size; j += kLanes) {
      const int64_t n = size - j;
      Vector content_sum = Splat(0), position_sum = Splat(0);
      for (int64_t i = 0; i < length; ++i) {
        const Vector content = Load(queries.Row(i) + j, n) * Splat(head.scale);
        const Vector position = Load(by_position->Row(i) + j, n) * Splat(head.scale);
        Store(content + position, queries.Row(i) + j, n);
        content_sum = content_sum + content;
        position_sum = position_sum + position;
      }
      Store(content_sum, biases + j, n);
      Store(position_sum, biases + p.dim + j, n);
    }
  });
}

}  // namespace cairn::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cairn::ops {

HWY_EXPORT(Attend);
HWY_EXPORT(AttendGradient);

void AttentionForward(const AttentionProblem& problem, float* result, float* weights) {
  HWY_DYNAMIC_DISPATCH(Attend)(problem, result, weights);
}

void AttentionBackward(const AttentionProblem& problem, const float* weights,
                       const float* grad_result, float* grad_projected, float* grad_shared) {
  HWY_DYNAMIC_DISPATCH(AttendGradient)(problem, weights, grad_result, grad_projected, grad_shared);
}

}  // namespace cairn::ops
#endif
