// Runs operators on CUDA tensors, on PyTorch's current stream and with its handle of cuBLAS.
#include <fstream>
#include <stdexcept>
#include <string>
#include <utility>

#include "ops/cuda/backend.h"
#include "ops/cuda/layers/kernels.h"
#include "ops/torch/devices.h"
#include "ops/torch/torch_errors.h"

namespace cairn::ops {
namespace {

void CheckCuda(cudaError_t error) {
  if (error != cudaSuccess)
    throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(error));
}

cudaStream_t CurrentStream(int32_t index) {
  void* stream = nullptr;
  CheckTorch(aoti_torch_get_current_cuda_stream(index, &stream), "find the current stream");
  return static_cast<cudaStream_t>(stream);
}

// PyTorch's handle is bound to the current stream, has a workspace that a graph can capture, and
// uses TF32 exactly when PyTorch's own products do.
std::unique_ptr<Backend> OnCurrentStream(int32_t index, LendMemory lend) {
  void* blas = nullptr;
  CheckTorch(torch_get_current_cuda_blas_handle(&blas), "start cuBLAS");
  return NewCudaBackend(CurrentStream(index), static_cast<cublasHandle_t>(blas), std::move(lend));
}

std::string DescribeCard(int32_t index) {
  cudaDeviceProp card{};
  CheckCuda(cudaGetDeviceProperties(&card, index));
  int interface = 0;
  CheckCuda(cudaDriverGetVersion(&interface));
  std::string driver;
  std::getline(std::ifstream("/proc/driver/nvidia/version"), driver);
  return std::string(card.name) + " (" + std::to_string(card.multiProcessorCount) +
         " multiprocessors, CUDA " + std::to_string(interface) + ", " + driver + ")";
}

bool IsCapturing(int32_t index) {
  cudaStreamCaptureStatus status{};
  CheckCuda(cudaStreamIsCapturing(CurrentStream(index), &status));
  return status != cudaStreamCaptureStatusNone;
}

[[maybe_unused]] const bool kRegistered =
    (SetKernels(DeviceKind::kCuda, {OnCurrentStream, DescribeCard, IsCapturing}), true);

}  // namespace
}  // namespace cairn::ops

// For `cairn doctor`. As in "75,80".
extern "C" const char* cairn_gpu_architectures() { return CAIRN_GPU_ARCHITECTURES; }

// For the trainer.
extern "C" cairn::ops::layers::Kernels* cairn_new_layer_kernels(void* stream) {
  return cairn::ops::layers::NewKernels(stream);
}
