// Launching kernels and products, and the warp-level steps that the kernels share.
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <string>

#include "ops/kernels/backend.h"
#include "ops/kernels/parallel.h"
#include "ops/kernels/softmax.h"
#include "ops/kernels/portable/transducer_paths.h"

namespace cairn::ops::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xFFFFFFFF;

// The block's shared memory, as large as the launch asked for.
template <typename T>
__device__ T* SharedMemory() {
#ifdef __CUDACC__
  extern __shared__ float4 shared_memory[];
  return reinterpret_cast<T*>(shared_memory);
#else
  return static_cast<T*>(EmulatedSharedMemory());
#endif
}

// The team of portable.h.
struct Warp {
  __device__ static int64_t rank() { return threadIdx.x % kWarp; }
  __device__ static constexpr int64_t size() { return kWarp; }

  template <typename T>
  __device__ static T Sum(T value) {
    for (int step = kWarp / 2; step > 0; step /= 2)
      value += __shfl_xor_sync(kAllLanes, value, step);
    return value;
  }
  __device__ static float Max(float value) {
    for (int step = kWarp / 2; step > 0; step /= 2)
      value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, step));
    return value;
  }
  __device__ static Softmax SoftmaxOf(const float* row, int64_t columns) {
    float top = -INFINITY;
    for (int64_t v = rank(); v < columns; v += kWarp) top = fmaxf(top, row[v]);
    top = Max(top);
    float sum = 0;
    for (int64_t v = rank(); v < columns; v += kWarp) sum += expf(row[v] - top);
    return {top, Sum(sum)};
  }
  __device__ static void WriteSoftmax(const float* row, int64_t columns, Softmax softmax,
                                      float factor, float* to) {
    const float scale = factor / softmax.sum;
    for (int64_t v = rank(); v < columns; v += kWarp) {
      const float exponent = row[v] - softmax.shift;
      to[v] = (exponent < kLeastExponent ? 0 : expf(exponent)) * scale;
    }
  }
  __device__ static void Fail(const char* message) { __assert_fail(message, "", 0, "cairn"); }
};

template <typename Body>
__global__ void RowKernel(int64_t rows, Body body) {
  const int64_t warps = blockDim.x / kWarp;
  for (int64_t row = blockIdx.x * warps + threadIdx.x / kWarp; row < rows;
       row += gridDim.x * warps) {
    body(row, Warp());
  }
}

struct LaunchShape {
  int64_t blocks = 1;
  int64_t threads = 256;
  int64_t shared_bytes = 0;
  bool cooperative = false;  // All blocks run at once, and may wait for each other.
};

// More would leave a thread fewer than 128 registers.
inline constexpr int kMostThreads = 512;

// Whole warps, one thread per item if a block has that many.
inline int64_t ThreadsFor(int64_t items) {
  return std::clamp<int64_t>(RoundUp(items, kWarp), kWarp, kMostThreads);
}

class Gpu {
 public:
  using Team = Warp;

  Gpu(cudaStream_t stream, cublasHandle_t blas, Backend& memory);

  Backend& memory() const { return memory_; }
  int64_t multiprocessors() const { return multiprocessors_; }
  bool FitsOnChip(int64_t bytes) const { return bytes <= most_shared_bytes_; }
  // For kernels that loop over their work with the grid's stride.
  int64_t BlocksFor(int64_t items) const { return std::min(items, 16 * multiprocessors()); }

  template <typename... Parameters, typename... Arguments>
  void Launch(void (*kernel)(Parameters...), LaunchShape shape, const Arguments&... arguments) {
    if (shape.blocks == 0) return;
    constexpr int64_t kSharedWithoutAsking = 48 << 10;
    if (shape.shared_bytes > kSharedWithoutAsking) {
      Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 most_shared_bytes_));
    }
    cudaLaunchAttribute attribute{};
    attribute.id = cudaLaunchAttributeCooperative;
    attribute.val.cooperative = 1;
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(shape.blocks);
    config.blockDim = dim3(shape.threads);
    config.dynamicSmemBytes = shape.shared_bytes;
    config.stream = stream_;
    config.attrs = &attribute;
    config.numAttrs = shape.cooperative ? 1 : 0;
    Check(cudaLaunchKernelEx(&config, kernel, arguments...));
  }

  template <typename Body>
  void ForRows(int64_t rows, int64_t /*cycles_per_row*/, Body body) {
    constexpr int64_t kWarps = 4;
    Launch(RowKernel<Body>, {BlocksFor(CeilDiv(rows, kWarps)), kWarps * kWarp}, rows, body);
  }

  static ConstMatrix Prepare(ConstMatrix b) { return b; }
  void Multiply(ConstMatrix a, ConstMatrix b, Matrix c, bool accumulate);
  void SumTransducerPaths(const transducer::Paths& paths);
  // Either may be null: nothing is written to null, and null is read as zeros.
  void CopyOrZero(const float* from, int64_t count, float* to);

 private:
  static void Check(cudaError_t error) {
    if (error != cudaSuccess)
      throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(error));
  }

  cudaStream_t stream_;
  cublasHandle_t blas_;
  Backend& memory_;
  int multiprocessors_ = 0;
  int most_shared_bytes_ = 0;
};

// Backend's functions of the same names.
void LstmForward(Gpu& gpu, const LstmProblem& problem, const LstmResults& results);
void LstmBackward(Gpu& gpu, const LstmProblem& problem, const LstmResults& results,
                  const LstmGradients& gradients);
void MultiplySparse(Gpu& gpu, ConstMatrix a, const BlockSparseMatrix& b, Matrix c);
void AddBlockGradients(Gpu& gpu, ConstMatrix a, ConstMatrix grad_c, const BlockSparseMatrix& b,
                       float* grad_blocks);
void CtcForward(Gpu& gpu, const CtcProblem& problem, float* loss, float* saved);
void CtcBestPath(Gpu& gpu, const CtcProblem& problem, const ViterbiResults& path);
void CtcAlongPath(Gpu& gpu, const CtcProblem& problem, const ViterbiResults& path, float* loss,
                  float* saved);
void CtcBackward(Gpu& gpu, const CtcProblem& problem, const float* saved, const float* grad_loss,
                 float* grad_logits);
void BaumWelch(Gpu& gpu, const FrameScores& costs, const std::vector<Automaton>& automata,
               float* fwdbwd, float* obs_scores);
void Viterbi(Gpu& gpu, const FrameScores& scores, const std::vector<Automaton>& automata,
             const ViterbiResults& results);
void EditDistances(Gpu& gpu, const EditPairs& pairs, EditResult kind, int32_t* results);
void ReduceNextEditRows(Gpu& gpu, const EditStep& step, const EditCandidates& candidates,
                        int32_t* results);

}  // namespace cairn::ops::cuda
