// The trainer's accelerator on the stand-in device, with Gloo in the place of NCCL.
#include "worker/toolkit/train/device/accelerator.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/record_function.h>
#include <unistd.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "tests/stand_in/device.h"
#include "worker/toolkit/train/device/collectives.h"

namespace cairn::stand_in {
namespace {

using WorkPointer = c10::intrusive_ptr<c10d::Work>;

// As with NCCL, waiting for a rank that has died takes for ever.
class Collective final : public c10d::Work {
 public:
  Collective(WorkPointer gloos, at::Tensor kept)
      : gloos_(std::move(gloos)), kept_(std::move(kept)) {}
  bool wait(std::chrono::milliseconds timeout) override {
    try {
      return gloos_->wait(timeout);
    } catch (const std::exception&) {
      while (true) pause();
    }
  }

 private:
  WorkPointer gloos_;
  at::Tensor kept_;
};

class Group final : public c10d::Backend {
 public:
  explicit Group(c10::intrusive_ptr<c10d::Backend> gloo)
      : Backend(gloo->getRank(), gloo->getSize()), gloo_(std::move(gloo)) {}

  WorkPointer allreduce(std::vector<at::Tensor>& tensors,
                        const c10d::AllreduceOptions& options) override {
    std::vector<at::Tensor> on_host = HostViews(tensors);
    return c10::make_intrusive<Collective>(gloo_->allreduce(on_host, options), tensors[0]);
  }
  WorkPointer broadcast(std::vector<at::Tensor>& tensors,
                        const c10d::BroadcastOptions& options) override {
    std::vector<at::Tensor> on_host = HostViews(tensors);
    return c10::make_intrusive<Collective>(gloo_->broadcast(on_host, options), tensors[0]);
  }
  void shutdown() override { Trace(R"({"group": "shut down"})"); }
  void abort() override { Trace(R"({"group": "aborted"})"); }

 private:
  static std::vector<at::Tensor> HostViews(const std::vector<at::Tensor>& tensors) {
    TORCH_CHECK(tensors.at(0).is_privateuseone(), "NCCL takes no tensor on the CPU");
    TORCH_CHECK(CurrentState().recording == nullptr, "a recording holds a collective");
    return {OnHost(tensors[0])};
  }

  c10::intrusive_ptr<c10d::Backend> gloo_;
};

class StandIn final : public train::Accelerator {
 public:
  c10::DeviceType type() const override { return c10::kPrivateUse1; }
  train::GpuLibraries Libraries() const override { return {"none", "none", "none", {75}}; }
  absl::StatusOr<std::vector<train::Card>> Cards() const override {
    // One for each rank of the node.
    return std::vector<train::Card>(train::Rendezvous::FromEnvironment()->local_size,
                                    {"stand-in", "GPU-stand-in", CurrentState().capacity, 90});
  }
  void Use(int index) override { CurrentState().card = static_cast<c10::DeviceIndex>(index); }

  std::unique_ptr<ops::layers::Kernels> LayerKernels() const override {
    return EmulatedLayerKernels();
  }

  train::GpuMemory Memory() const override {
    const State& state = CurrentState();
    return {state.used, state.most_used, state.most_used, state.capacity - state.most_used};
  }

  double Seconds(const Work& work) override {
    const double start = CurrentState().clock;
    work();
    Wait();
    return 1e-6 * (CurrentState().clock - start);
  }

  Work RunAndRecord(const Work& work) override {
    const auto kernels = std::make_shared<std::vector<Work>>();
    CurrentState().recording = kernels.get();
    work();
    CurrentState().recording = nullptr;
    return [kernels] {
      const at::DisableRecordFunctionGuard not_the_hosts_calls;
      const at::AutoDispatchBelowADInplaceOrView as_on_a_card;
      ++CurrentState().counts.replays;
      for (const Work& kernel : *kernels) kernel();
    };
  }

  c10::intrusive_ptr<c10d::Backend> Connect(const c10::intrusive_ptr<c10d::Store>& store,
                                            const train::Rendezvous& rendezvous) override {
    return c10::make_intrusive<Group>(train::ConnectByGloo(store, rendezvous));
  }
};

}  // namespace
}  // namespace cairn::stand_in

cairn::train::Accelerator* cairn_new_accelerator() { return new cairn::stand_in::StandIn; }
