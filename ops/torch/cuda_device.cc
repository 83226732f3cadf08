// Runs operators on CUDA tensors, on LibTorch's current stream.
#include <c10/cuda/CUDAStream.h>

#include <map>
#include <stdexcept>
#include <string>
#include <utility>

#include "ops/cuda/backend.h"
#include "ops/torch/devices.h"

namespace cairn::ops {
namespace {

void Check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw std::runtime_error(std::string("cuBLAS: ") + cublasGetStatusString(status));
}

// LibTorch's own handle may belong to another version of cuBLAS than the one linked here.
cublasHandle_t BlasFor(const c10::cuda::CUDAStream& stream) {
  thread_local std::map<c10::DeviceIndex, cublasHandle_t> handles;
  cublasHandle_t& handle = handles[stream.device_index()];
  if (handle == nullptr) Check(cublasCreate(&handle));
  Check(cublasSetStream(handle, stream.stream()));
  return handle;
}

std::unique_ptr<Backend> OnCurrentStream(LendMemory lend) {
  const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
  return NewCudaBackend(stream.stream(), BlasFor(stream), std::move(lend));
}

[[maybe_unused]] const bool kRegistered = (SetBackend(c10::kCUDA, OnCurrentStream), true);

}  // namespace
}  // namespace cairn::ops
