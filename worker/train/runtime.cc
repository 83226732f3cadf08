#include "worker/train/runtime.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <malloc.h>

#include "base/status.h"

namespace cairn::train {

absl::StatusOr<at::Device> StartRuntime(int cpus, int gpus, const Rendezvous& rendezvous) {
  // Each step frees and allocates the same tensors. By default malloc would hand them back to the
  // kernel, and every page would fault again.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
  // Decayed gradients and moments become denormal, which is slow. Threads inherit this when they
  // start.
  at::globalContext().setFlushDenormal(true);
  at::set_num_threads(std::max(cpus, 1));
  if (gpus == 0) return at::Device(at::kCPU);
  if (gpus != rendezvous.local_size) {
    return Invalid("each rank uses one GPU, but a node has ", rendezvous.local_size,
                   " rank(s) and needs.gpu is ", gpus, "; make `ranks` and `needs.gpu` agree");
  }
  if (!at::hasCUDA()) {
    return absl::FailedPreconditionError(
        "the job asks for a GPU, but this LibTorch has no CUDA or finds no device; build cairn in "
        "the CUDA environment, or set needs.gpu to 0");
  }
  const int visible = at::getNumGPUs(), local_rank = rendezvous.local_rank;
  if (local_rank >= visible) {
    return Invalid("local rank ", local_rank, " has no GPU of its own: the node gives it ",
                   visible);
  }
  return at::Device(at::kCUDA, static_cast<at::DeviceIndex>(local_rank));
}

void SeedDevice(at::Device device, uint64_t seed) {
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const std::scoped_lock lock(generator.mutex());
  generator.set_current_seed(seed);
}

}  // namespace cairn::train
