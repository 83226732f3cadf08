#pragma once

#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <memory>

#include "ops/kernels/backend.h"

namespace cairn::ops {

// Kernels for the current GPU. They are queued on `stream`, which `blas` must use too, and neither
// wait for it nor allocate: all memory comes from `lend`. CUDA's errors are std::runtime_error.
std::unique_ptr<Backend> NewCudaBackend(cudaStream_t stream, cublasHandle_t blas, LendMemory lend);

}  // namespace cairn::ops
