#include "ops/layers/halving.h"

#include <algorithm>

#include "ops/kernels/cpu/matrix.h"
#include "ops/kernels/parallel.h"

namespace cairn::ops {
namespace {

// One sequence, as a matrix with a row for each point of the result and that point's 3 by 3 inputs
// in it. The convolution is a product with this matrix, which is made a block of rows at a time so
// that it stays in the cache.
class Patches {
 public:
  static constexpr int64_t kBlockRows = 96;

  Patches(const HalvingProblem& problem, int64_t sequence)
      : problem_(problem),
        length_(std::min(problem.lengths[sequence], problem.frames)),
        start_(sequence * problem.frames * problem.width * problem.channels),
        block_(kBlockRows, problem.weights.rows) {}

  // Those of the real frames.
  int64_t rows() const { return Halved(length_) * Halved(problem_.width); }

  // The block that begins at row `first`. The next call overwrites it.
  Matrix Gather(int64_t first) const {
    const Matrix block = block_->Rows(0, std::min(kBlockRows, rows() - first));
    std::fill_n(block.data, block.rows * block.row_stride, 0);
    ForRuns(first, block, [&](float* patch, int64_t place, int64_t count) {
      std::copy_n(problem_.x + place, count, patch);
    });
    return block;
  }

  // Adds each element of `block` to the place in an array like x from which Gather took it.
  void Scatter(int64_t first, Matrix block, float* sums) const {
    ForRuns(first, block, [&](const float* patch, int64_t place, int64_t count) {
      for (int64_t i = 0; i < count; ++i) sums[place + i] += patch[i];
    });
  }

 private:
  // The part of a patch that lies in one frame is consecutive in x.
  template <typename Visit>
  void ForRuns(int64_t first, Matrix block, const Visit& visit) const {
    const int64_t width = problem_.width, channels = problem_.channels;
    for (int64_t i = 0; i < block.rows; ++i) {
      const int64_t top = (first + i) / Halved(width) * 2 - 1;
      const int64_t left = (first + i) % Halved(width) * 2 - 1;
      const int64_t begin = std::max<int64_t>(left, 0), end = std::min(left + 3, width);
      for (int64_t t = std::max<int64_t>(top, 0); t < std::min(top + 3, length_); ++t) {
        visit(block.Row(i) + ((t - top) * 3 + begin - left) * channels,
              start_ + (t * width + begin) * channels, (end - begin) * channels);
      }
    }
  }

  const HalvingProblem& problem_;
  int64_t length_;
  int64_t start_;
  ScratchMatrix block_;
};

int64_t ResultsPerSequence(const HalvingProblem& problem) {
  return Halved(problem.frames) * Halved(problem.width) * problem.weights.columns;
}

int64_t Cycles(const HalvingProblem& problem) {
  return problem.batch * ResultsPerSequence(problem) * problem.weights.rows / 8;
}

}  // namespace

void HalvingForward(const HalvingProblem& problem, const float* bias, float* result) {
  const PackedMatrix weights(problem.weights);
  const int64_t outputs = problem.weights.columns;
  ParallelFor(problem.batch, Cycles(problem), [&](int64_t sequence) {
    const Patches patches(problem, sequence);
    float* const own = result + sequence * ResultsPerSequence(problem);
    for (int64_t first = 0; first < patches.rows(); first += Patches::kBlockRows) {
      const Matrix block = patches.Gather(first);
      float* const sums = own + first * outputs;
      Multiply(block, weights, {sums, block.rows, outputs},
               {bias, block.rows, outputs, /*row_stride=*/0});
      // A NaN passes, so that the trainer notices it.
      for (int64_t i = 0; i < block.rows * outputs; ++i) sums[i] = sums[i] < 0 ? 0 : sums[i];
    }
    std::fill(own + patches.rows() * outputs, own + ResultsPerSequence(problem), 0);
  });
}

void HalvingBackward(const HalvingProblem& problem, const float* result, const float* grad_result,
                     float* grad_x, int64_t groups, float* grad_weights) {
  const PackedMatrix transposed(problem.weights.Transposed());
  const int64_t depth = problem.weights.rows, outputs = problem.weights.columns;
  const int64_t inputs_per_sequence = problem.frames * problem.width * problem.channels;
  ParallelFor(groups, 2 * Cycles(problem), [&](int64_t group) {
    const Matrix sums(grad_weights + group * (depth + 1) * outputs, depth + 1, outputs);
    std::fill_n(sums.data, sums.rows * outputs, 0);
    Buffer<float> memory(Patches::kBlockRows * outputs);
    for (int64_t sequence = group; sequence < problem.batch; sequence += groups) {
      const Patches patches(problem, sequence);
      if (grad_x) std::fill_n(grad_x + sequence * inputs_per_sequence, inputs_per_sequence, 0);
      for (int64_t first = 0; first < patches.rows(); first += Patches::kBlockRows) {
        const Matrix block = patches.Gather(first), grad_sums(memory.data(), block.rows, outputs);
        const int64_t start = sequence * ResultsPerSequence(problem) + first * outputs;
        for (int64_t i = 0; i < block.rows * outputs; ++i) {
          const float given = grad_result[start + i];
          grad_sums.data[i] = result[start + i] == 0 ? 0 : given;
        }
        Multiply(block.Transposed(), grad_sums, sums.Rows(0, depth), /*accumulate=*/true);
        AddRows(grad_sums, sums.Row(depth));
        if (grad_x == nullptr) continue;
        Multiply(grad_sums, transposed, block);
        patches.Scatter(first, block, grad_x);
      }
    }
  });
}

}  // namespace cairn::ops
