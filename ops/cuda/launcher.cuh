// Launching kernels, and the warp-level steps that they share.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <string>

#include "ops/kernels/parallel.h"
#include "ops/kernels/softmax.h"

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

// Calls visit(i) for each i below `count`, spread over all threads of the grid.
template <typename Visit>
__device__ void ForAll(int64_t count, Visit visit) {
  const int64_t threads = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += threads)
    visit(i);
}

// The same with a whole warp for each.
template <typename Visit>
__device__ void ForAllRows(int64_t rows, Visit visit) {
  const int64_t warps = blockDim.x / kWarp;
  for (int64_t row = blockIdx.x * warps + threadIdx.x / kWarp; row < rows; row += gridDim.x * warps)
    visit(row);
}

template <typename Body>
__global__ void RowKernel(int64_t rows, Body body) {
  ForAllRows(rows, [&](int64_t row) { body(row, Warp()); });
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

// A block gets more shared memory than this only if its kernel has asked for it.
inline constexpr int64_t kSharedWithoutAsking = 48 << 10;

// Queues kernels on one stream of the current GPU.
class Launcher {
 public:
  explicit Launcher(cudaStream_t stream) : stream_(stream) {
    int device = 0;
    Check(cudaGetDevice(&device));
    Check(cudaDeviceGetAttribute(&multiprocessors_, cudaDevAttrMultiProcessorCount, device));
    Check(cudaDeviceGetAttribute(&most_shared_bytes_, cudaDevAttrMaxSharedMemoryPerBlockOptin,
                                 device));
  }

  int64_t multiprocessors() const { return multiprocessors_; }
  bool FitsOnChip(int64_t bytes) const { return bytes <= most_shared_bytes_; }
  // For kernels that loop over their work with the grid's stride.
  int64_t BlocksFor(int64_t items) const { return std::min(items, 16 * multiprocessors()); }

  template <typename... Parameters, typename... Arguments>
  void Launch(void (*kernel)(Parameters...), LaunchShape shape, const Arguments&... arguments) {
    if (shape.blocks == 0) return;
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

 protected:
  static void Check(cudaError_t error) {
    if (error != cudaSuccess)
      throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(error));
  }

  cudaStream_t stream() const { return stream_; }

 private:
  cudaStream_t stream_;
  int multiprocessors_ = 0;
  int most_shared_bytes_ = 0;
};

}  // namespace cairn::ops::cuda
