// Launches the layers' kernels.
#include "ops/cuda/layers/attention.cuh"
#include "ops/cuda/layers/depthwise.cuh"
#include "ops/cuda/layers/dropout.cuh"
#include "ops/cuda/layers/kernels.h"
#include "ops/cuda/layers/layer_norm.cuh"

namespace cairn::ops::layers {
namespace {

constexpr int64_t kMostWarps = 8;

// Calls use(T()) with the type that stands for these values.
template <typename Use>
void WithTypeOf(Reals values, Use use) {
  values.is_bfloat16 ? use(uint16_t()) : use(float());
}

// A block takes 32 columns, whose rows its warps share out.
__global__ void SumPartsKernel(const float* parts, int64_t count, int64_t size, float* sums) {
  const int64_t column = blockIdx.x * kWarp + Warp::rank();
  const int warps = blockDim.x / kWarp;
  float sum = 0;
#pragma unroll 8
  for (int64_t row = column < size ? threadIdx.x / kWarp : count; row < count; row += warps)
    sum += parts[row * size + column];
  SharedMemory<float>()[threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x >= kWarp || column >= size) return;
  for (int warp = 1; warp < warps; ++warp) sum += SharedMemory<float>()[warp * kWarp + threadIdx.x];
  sums[column] = sum;
}

class CudaKernels final : public Kernels {
 public:
  explicit CudaKernels(cudaStream_t stream) : gpu_(stream) {}

  void SumParts(const float* parts, int64_t count, int64_t size, float* sums) override {
    const int64_t threads = std::min<int64_t>(CeilDiv(count, 8), kWarp) * kWarp;
    gpu_.Launch(SumPartsKernel, {CeilDiv(size, kWarp), threads, threads * int64_t{sizeof(float)}},
                parts, count, size, sums);
  }

  void Forward(const Dropout& p, Reals residual, Reals result) override {
    gpu_.Launch(DropoutForward, ForRows(CeilDiv(p.count, kVector * kWarp)), p, residual, result);
  }
  void Backward(const Dropout& p, Reals grad_result, Reals grad_x) override {
    gpu_.Launch(DropoutBackward, ForRows(CeilDiv(p.count, kVector * kWarp)), p, grad_result,
                grad_x);
  }

  void Forward(const LayerNorm& p, Reals result) override {
    gpu_.Launch(LayerNormForward, ForRows(p.rows), p, result);
  }
  // Few enough that their sum costs little, and enough to keep the memory busy.
  int64_t PartsOf(const LayerNorm& p) const override {
    return std::min(ForRows(p.rows, 2 * p.dim).blocks, 4 * gpu_.multiprocessors());
  }
  void Backward(const LayerNorm& p, Reals grad_result, Reals grad_x, float* grad_parts) override {
    cuda::LaunchShape shape = ForRows(p.rows, 2 * p.dim);
    shape.blocks = PartsOf(p);
    gpu_.Launch(LayerNormBackward, shape, p, grad_result, grad_x, grad_parts);
  }

  void Forward(const Depthwise& p, const float* bias, Reals result) override {
    gpu_.Launch(DepthwiseForward, ForTiles(p), p, bias, result);
  }
  void Backward(const Depthwise& p, Reals grad_result, Reals grad_x, float* grad_parts) override {
    gpu_.Launch(DepthwiseBackward, ForTiles(p), p, grad_result, grad_x, grad_parts);
  }

  void SplitHeads(const Attention& p, Reals projected, const float* content_bias,
                  const float* position_bias, Reals by_head) override {
    gpu_.Launch(SplitHeadsKernel, ForRows(p.batch * p.rows()), p, projected, content_bias,
                position_bias, by_head);
  }
  void JoinHeadGradients(const Attention& p, Reals by_head, Reals projected) override {
    gpu_.Launch(JoinHeadGradientsKernel, ForRows(p.batch * p.rows()), p, by_head, projected);
  }
  void Weigh(const Attention& p, Reals scores, Reals by_distance, Mask mask, Reals kept) override {
    WithTypeOf(scores, [&]<typename T>(T) {
      gpu_.Launch(WeighKernel<T>, ForQueries(p), p, static_cast<T*>(scores.data),
                  static_cast<T*>(by_distance.data), mask, static_cast<T*>(kept.data));
    });
  }
  void WeighBackward(const Attention& p, Reals weights, Reals kept, Reals gradient,
                     Reals grad_by_distance) override {
    WithTypeOf(weights, [&]<typename T>(T) {
      gpu_.Launch(WeighBackwardKernel<T>, ForQueries(p), p, static_cast<T*>(weights.data),
                  static_cast<T*>(kept.data), static_cast<T*>(gradient.data),
                  static_cast<T*>(grad_by_distance.data));
    });
  }

 private:
  // A warp for each row, with so many floats of shared memory for itself.
  cuda::LaunchShape ForRows(int64_t rows, int64_t floats = 0) const {
    const int64_t bytes = floats * sizeof(float);
    const int64_t warps =
        bytes == 0 ? kMostWarps : std::min(kMostWarps, cuda::kSharedWithoutAsking / bytes);
    return {gpu_.BlocksFor(CeilDiv(rows, warps)), warps * kWarp, warps * bytes};
  }
  cuda::LaunchShape ForQueries(const Attention& p) const {
    return ForRows(p.heads * p.batch * p.rows(), p.rows());
  }
  static cuda::LaunchShape ForTiles(const Depthwise& p) {
    return {DepthwiseTile::Blocks(p), kDepthwiseWarps * kWarp, DepthwiseTile::SharedBytes(p)};
  }

  cuda::Launcher gpu_;
};

}  // namespace

Kernels* NewKernels(void* stream) { return new CudaKernels(static_cast<cudaStream_t>(stream)); }

}  // namespace cairn::ops::layers
