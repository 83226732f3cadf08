#include "worker/toolkit/train/device/runtime.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/empty.h>
#include <c10/core/AutogradState.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <dlfcn.h>
#include <malloc.h>

#include <csignal>
#include <iostream>
#include <set>

#include "base/environment.h"
#include "base/status.h"
#include "storage/files/file.h"

namespace cairn::train {
namespace {

std::optional<Gpu> current_gpu;

// Python shows a warning once. LibTorch alone would repeat it in every step, and flood the log.
class WarnOnce : public c10::WarningHandler {
 public:
  void process(const c10::Warning& warning) override {
    if (shown_.insert(warning.msg()).second) std::cerr << "warning: " + warning.msg() + "\n";
  }

 private:
  std::set<std::string> shown_;
};

absl::StatusOr<Accelerator*> OpenAccelerator() {
  fs::path path = EnvironmentVariable("CAIRN_ACCELERATOR");
  if (path.empty()) {
    Dl_info own{};
    dladdr(reinterpret_cast<const void*>(&OpenAccelerator), &own);
    path = fs::path(own.dli_fname).replace_filename("libcairn_trainer_cuda.so");
    if (std::error_code ignored; !fs::exists(path, ignored)) {
      return absl::FailedPreconditionError(
          "this installation is for CPUs alone; install cairn without --cpu, and on a PyTorch that "
          "has CUDA 13");
    }
  }
  void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_GLOBAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, "cairn_new_accelerator");
  if (entry == nullptr) return absl::FailedPreconditionError(dlerror());
  return reinterpret_cast<decltype(&cairn_new_accelerator)>(entry)();
}

}  // namespace

absl::StatusOr<Accelerator*> LoadAccelerator() {
  static const auto* const loaded = new absl::StatusOr<Accelerator*>(OpenAccelerator());
  return *loaded;
}

absl::StatusOr<at::Device> UseCard(int index) {
  CAIRN_ASSIGN_OR_RETURN(Accelerator* const accelerator, LoadAccelerator());
  CAIRN_ASSIGN_OR_RETURN(const std::vector<Card> cards, accelerator->Cards());
  if (index >= std::ssize(cards)) {
    return Invalid("local rank ", index, " has no GPU of its own: the node gives it ",
                   cards.size());
  }
  const int oldest = accelerator->Libraries().architectures.front();
  if (cards[index].architecture < oldest) {
    return Invalid("the ", cards[index].name, " is sm_", cards[index].architecture,
                   ", and this build needs sm_", oldest, " or later");
  }
  accelerator->Use(index);
  const at::Device device(accelerator->type(), static_cast<at::DeviceIndex>(index));
  const c10::impl::VirtualGuardImpl streams(device.type());
  current_gpu.emplace(*accelerator, cards[index], device, streams.getNewStream(device),
                      streams.getNewStream(device));
  streams.exchangeStream(current_gpu->work);  // The default stream cannot be recorded as a graph.
  AllowTf32(false);
  // cuDNN's attention makes a plan for each shape, and speech has hundreds of shapes.
  at::globalContext().setSDPUseCuDNN(false);
  return device;
}

const Gpu& CurrentGpu() { return current_gpu.value(); }

absl::StatusOr<at::Device> StartRuntime(int cpus, int gpus, const Rendezvous& rendezvous) {
  if (gpus > 0 && gpus != rendezvous.local_size) {
    return Invalid("each rank uses one GPU, but a node has ", rendezvous.local_size,
                   " rank(s) and needs.gpu is ", gpus, "; make `ranks` and `needs.gpu` agree");
  }
  // First, because LibTorch looks for its GPU half only once.
  absl::StatusOr<at::Device> device =
      gpus == 0 ? at::Device(at::kCPU) : UseCard(rendezvous.local_rank);
  if (!device.ok()) {
    return Invalid("the job asks for a GPU, but ", device.status().message(),
                   "; to use CPUs, set needs.gpu to 0");
  }
  // Writing to a rank that has died must be an error that is reported, not this rank's silent end.
  std::signal(SIGPIPE, SIG_IGN);
  static auto* const warnings = new WarnOnce;
  c10::WarningUtils::set_warning_handler(warnings);
  // Each step frees and allocates the same tensors. By default malloc would hand them back to the
  // kernel, and every page would fault again.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
  // Decayed gradients and moments become denormal, which is slow. Threads inherit this when they
  // start.
  at::globalContext().setFlushDenormal(true);
  at::set_num_threads(std::max(cpus, 1));
  // A rank has one device, so handing the backward pass to a thread of that device gains nothing.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  return device;
}

void AllowTf32(bool allowed) {
  at::globalContext().setAllowTF32CuBLAS(allowed);
  at::globalContext().setAllowTF32CuDNN(allowed);
}

Autocast::Autocast(at::DeviceType device, bool enabled)
    : device_(device), was_enabled_(at::autocast::is_autocast_enabled(device)) {
  at::autocast::set_autocast_dtype(device, at::kBFloat16);
  at::autocast::set_autocast_enabled(device, enabled);
}

Autocast::~Autocast() {
  at::autocast::set_autocast_enabled(device_, was_enabled_);
  at::autocast::clear_cache();  // It holds converted weights, which the next step changes.
}

void SeedDevice(at::Device device, uint64_t seed) {
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const std::scoped_lock lock(generator.mutex());
  generator.set_current_seed(seed);
}

at::Tensor EmptyOnHost(at::IntArrayRef shape, at::ScalarType type, at::Device device) {
  return at::empty(shape, at::dtype(type).pinned_memory(!device.is_cpu()));
}

at::Tensor Upload(const at::Tensor& tensor, at::Device device) {
  if (device.is_cpu()) return tensor;
  return EmptyOnHost(tensor.sizes(), tensor.scalar_type(), device)
      .copy_(tensor)
      .to(device, tensor.scalar_type(), /*non_blocking=*/true);
}

}  // namespace cairn::train
