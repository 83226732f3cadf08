// The accelerator on CUDA and NCCL. Loading this library also loads PyTorch's CUDA kernels and
// ours.
#include <ATen/Context.h>
#include <ATen/cuda/CUDAGraph.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

#include <chrono>
#include <sstream>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "worker/toolkit/train/device/accelerator.h"
#include "worker/toolkit/train/device/collectives.h"

extern "C" const char* cairn_gpu_architectures();
extern "C" cairn::ops::layers::Kernels* cairn_new_layer_kernels(void* stream);

namespace cairn::train {
namespace {

// NVIDIA's libraries give their versions as one number, with two digits for the patch.
std::string VersionText(int64_t number) {
  return std::to_string(number / 10000) + "." + std::to_string(number / 100 % 100) + "." +
         std::to_string(number % 100);
}

std::string UuidText(const cudaUUID_t& uuid) {
  std::string text = "GPU";
  for (size_t i = 0; i < sizeof uuid.bytes; ++i) {
    if (i == 0 || (i >= 4 && i <= 10 && i % 2 == 0)) text += '-';
    for (const int shift : {4, 0}) text += "0123456789abcdef"[uuid.bytes[i] >> shift & 15];
  }
  return text;
}

std::string WhyNoCard(cudaError_t error) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return "this machine has no NVIDIA driver";
  if (error == cudaErrorInsufficientDriver) {
    return "the NVIDIA driver is for CUDA " + std::to_string(driver / 1000) +
           ", and this PyTorch needs one for CUDA " + std::to_string(CUDART_VERSION / 1000);
  }
  return std::string("CUDA finds no card: ") + cudaGetErrorString(error);
}

class CudaAccelerator final : public Accelerator {
 public:
  c10::DeviceType type() const override { return c10::kCUDA; }

  GpuLibraries Libraries() const override {
    int nccl = 0;
    ncclGetVersion(&nccl);
    const int64_t cuda = at::detail::getCUDAHooks().versionCUDART();
    GpuLibraries libraries{std::to_string(cuda / 1000) + "." + std::to_string(cuda % 1000 / 10),
                           VersionText(at::detail::getCUDAHooks().versionCuDNN()),
                           VersionText(nccl)};
    std::istringstream listed(cairn_gpu_architectures());
    for (std::string number; std::getline(listed, number, ',');)
      libraries.architectures.push_back(std::stoi(number));
    return libraries;
  }

  absl::StatusOr<std::vector<Card>> Cards() const override {
    int count = 0;
    if (const cudaError_t error = cudaGetDeviceCount(&count); error != cudaSuccess || count == 0)
      return absl::FailedPreconditionError(WhyNoCard(error));
    std::vector<Card> cards;
    for (int index = 0; index < count; ++index) {
      cudaDeviceProp card{};
      C10_CUDA_CHECK(cudaGetDeviceProperties(&card, index));
      cards.push_back({card.name, UuidText(card.uuid), static_cast<int64_t>(card.totalGlobalMem),
                       10 * card.major + card.minor});
    }
    return cards;
  }

  void Use(int index) override {
    at::globalContext().lazyInitDevice(c10::kCUDA);
    c10::cuda::set_device(static_cast<c10::DeviceIndex>(index));
    pool_ = {};
  }

  std::unique_ptr<ops::layers::Kernels> LayerKernels() const override {
    return std::unique_ptr<ops::layers::Kernels>(
        cairn_new_layer_kernels(c10::cuda::getCurrentCUDAStream().stream()));
  }

  GpuMemory Memory() const override {
    constexpr auto kAll = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    const auto stats = c10::cuda::CUDACachingAllocator::getDeviceStats(c10::cuda::current_device());
    size_t free = 0, total = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
    return {stats.allocated_bytes[kAll].current, stats.allocated_bytes[kAll].peak,
            stats.reserved_bytes[kAll].current, static_cast<int64_t>(free)};
  }

  double Seconds(const std::function<void()>& work) override {
    c10::cuda::getCurrentCUDAStream().synchronize();
    const auto start = std::chrono::steady_clock::now();
    work();
    c10::cuda::getCurrentCUDAStream().synchronize();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  std::function<void()> RunAndRecord(const std::function<void()>& work) override {
    // Kept to the end of the process, so that the shared pool and cuBLAS's workspace stay valid.
    auto* graph = new at::cuda::CUDAGraph;
    // The loader's threads allocate pinned memory meanwhile, which the default mode forbids.
    graph->capture_begin(pool_, cudaStreamCaptureModeThreadLocal);
    try {
      work();
    } catch (...) {
      // PyTorch's allocator and generator must leave their capturing state too.
      try {
        graph->capture_end();
      } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): the first error says more.
      }
      pool_ = {};
      throw;
    }
    graph->capture_end();
    pool_ = graph->pool();
    graph->replay();
    return [graph] { graph->replay(); };
  }

  c10::intrusive_ptr<c10d::Backend> Connect(const c10::intrusive_ptr<c10d::Store>& store,
                                            const Rendezvous& rendezvous) override {
    const auto options = c10d::ProcessGroupNCCL::Options::create();
    options->timeout = kCollectiveTimeout;
    return c10::make_intrusive<c10d::ProcessGroupNCCL>(store, rendezvous.rank, rendezvous.size,
                                                       options);
  }

 private:
  c10::MempoolId_t pool_;
};

}  // namespace
}  // namespace cairn::train

cairn::train::Accelerator* cairn_new_accelerator() { return new cairn::train::CudaAccelerator; }
