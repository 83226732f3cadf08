// Stands in for CUDA's header, so that ops/cuda compiles for the host. See emulator.cc.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>

#include "tests/unit/ops/emulator/settings.h"

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names.
#define __host__
#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)

struct dim3 {
  explicit dim3(int64_t x = 1) : x(x) {}
  unsigned x;
};
struct alignas(16) float4 {
  float x, y, z, w;
};

// Those of the thread that is running.
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

void* EmulatedSharedMemory();
void EmulatedGridSync();
uint64_t EmulatedShuffle(uint64_t value, int source_lane);
void __syncwarp();
int __syncthreads_and(int predicate);
inline void __syncthreads() { __syncthreads_and(1); }

template <typename T>
T __shfl_sync(unsigned /*all_lanes*/, T value, int source_lane) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = EmulatedShuffle(bits, source_lane);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}
template <typename T>
T __shfl_xor_sync(unsigned lanes, T value, int pattern) {
  return __shfl_sync(lanes, value, threadIdx.x % 32 ^ pattern);
}
template <typename T>
T __shfl_up_sync(unsigned lanes, T value, unsigned distance) {
  const unsigned lane = threadIdx.x % 32;
  return __shfl_sync(lanes, value, lane < distance ? lane : lane - distance);
}
inline float __fdividef(float a, float b) { return a / b; }
inline unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return std::bit_cast<float>(x); }
// NOLINTEND(bugprone-reserved-identifier)

using cudaStream_t = struct EmulatedStream*;
enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidConfiguration,
  cudaErrorLaunchFailure,
  cudaErrorIllegalAddress
};
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount, cudaDevAttrMaxSharedMemoryPerBlockOptin };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
enum cudaLaunchAttributeID { cudaLaunchAttributeCooperative };
enum cudaMemcpyKind { cudaMemcpyDeviceToDevice };

struct cudaLaunchAttribute {
  cudaLaunchAttributeID id;
  struct {
    int cooperative;
  } val;
};
struct cudaLaunchConfig_t {
  dim3 gridDim = dim3();
  dim3 blockDim = dim3();
  size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

cudaError_t EmulatedLaunch(const cudaLaunchConfig_t& config, const std::function<void()>& thread);
const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  const auto error = std::make_shared<cudaError_t>();
  cairn::emulator::CurrentSettings().queue(
      [=, own = *config,
       attribute = config->numAttrs > 0 ? config->attrs[0] : cudaLaunchAttribute()]() mutable {
        own.attrs = &attribute;
        *error = EmulatedLaunch(own, [&] { kernel(arguments...); });
      });
  return *error;
}
template <typename Kernel>
cudaError_t cudaFuncSetAttribute(Kernel, cudaFuncAttribute, int) {
  return cudaSuccess;
}
inline cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                                   cudaStream_t) {
  cairn::emulator::CurrentSettings().queue([=] { std::memcpy(to, from, bytes); });
  return cudaSuccess;
}
inline cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t) {
  cairn::emulator::CurrentSettings().queue([=] { std::memset(to, byte, bytes); });
  return cudaSuccess;
}
