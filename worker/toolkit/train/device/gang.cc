#include "worker/toolkit/train/device/gang.h"

#include <ATen/ops/zeros.h>

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "base/status.h"
#include "worker/toolkit/train/device/collectives.h"
#include "worker/toolkit/train/device/runtime.h"

namespace cairn::train {
namespace {

c10::intrusive_ptr<c10d::Store> OpenStore(const Rendezvous& rendezvous) {
  const bool serves = rendezvous.rank == 0 && !rendezvous.launcher_serves_store;
  const c10d::TCPStoreOptions options{
      .port = rendezvous.master_port,
      .isServer = serves,
      .waitWorkers = false,
      .timeout = kCollectiveTimeout,
      .masterListenFd = serves ? rendezvous.BindMasterSocket() : std::nullopt,
      .useLibUV = false};
  return c10::make_intrusive<c10d::PrefixStore>(
      "cairn", c10::make_intrusive<c10d::TCPStore>(rendezvous.master_address, options));
}

}  // namespace

c10::intrusive_ptr<c10d::Backend> ConnectByGloo(const c10::intrusive_ptr<c10d::Store>& store,
                                                const Rendezvous& rendezvous) {
  using Gloo = c10d::ProcessGroupGloo;
  const auto options = Gloo::Options::create(kCollectiveTimeout);
  for (const std::string& interface : rendezvous.gloo_interfaces) {
    options->devices.push_back(Gloo::createDeviceForInterface(interface));
  }
  if (options->devices.empty()) {
    const absl::StatusOr<std::string> address = rendezvous.OwnAddress();
    if (!address.ok()) throw std::runtime_error(std::string(address.status().message()));
    options->devices.push_back(Gloo::createDeviceForHostname(*address));
  }
  options->threads = 2 * static_cast<int>(options->devices.size());  // As PyTorch has it.
  return c10::make_intrusive<Gloo>(store, rendezvous.rank, rendezvous.size, options);
}

struct Gang::Connection {
  std::unique_ptr<Lifeline> lifeline;
  c10::intrusive_ptr<c10d::Backend> backend;
  std::vector<c10::intrusive_ptr<c10d::Work>> pending;
};

Gang::Gang(Rendezvous rendezvous, at::Device device)
    : rendezvous_(std::move(rendezvous)), device_(device) {}

Gang::~Gang() { Abandon(); }

absl::StatusOr<std::unique_ptr<Gang>> Gang::Join(const Rendezvous& rendezvous, at::Device device,
                                                 Lifeline::OnLoss on_loss) {
  std::unique_ptr<Gang> gang(new Gang(rendezvous, device));
  // A lone rank that was launched as a gang uses NCCL too, so that one GPU is enough to check it.
  if (rendezvous.size == 1 && (device.is_cpu() || rendezvous.master_port == 0)) return gang;
  const c10::intrusive_ptr<c10d::Store> store = OpenStore(rendezvous);
  const auto share = [&](const std::string& text) {
    if (!text.empty()) store->set("lifeline", text);
    return store->get_to_str("lifeline");
  };
  CAIRN_ASSIGN_OR_RETURN(auto lifeline, Lifeline::Connect(rendezvous, share, std::move(on_loss)));
  gang->connection_ = std::make_unique<Connection>(
      std::move(lifeline), device.is_cpu() ? ConnectByGloo(store, rendezvous)
                                           : CurrentGpu().accelerator.Connect(store, rendezvous));
  if (device.is_cuda()) gang->connection_->backend->setBoundDeviceId(device);  // 2.16 needs it.
  return gang;
}

void Gang::StartSum(const at::Tensor& tensor) {
  if (!connection_) return;
  std::vector<at::Tensor> tensors = {tensor};
  connection_->pending.push_back(connection_->backend->allreduce(tensors));
}

void Gang::Wait() {
  if (!connection_) return;
  try {
    for (const auto& work : std::exchange(connection_->pending, {})) work->wait();
  } catch (const std::exception& error) {
    throw std::runtime_error(
        absl::StrCat("rank ", rank(),
                     " lost contact with another rank, whose log has the cause: ", error.what()));
  }
}

void Gang::Broadcast(const at::Tensor& tensor) {
  if (!connection_ || tensor.numel() == 0) return;
  std::vector<at::Tensor> tensors = {tensor};
  connection_->pending.push_back(connection_->backend->broadcast(tensors));
  Wait();
}

void Gang::Broadcast(std::string& text) { text = Gather(leads() ? text : "")[0]; }

at::Tensor Gang::SumOnHost(const at::Tensor& tensor) {
  const at::Tensor on_device = tensor.to(device_);
  StartSum(on_device);
  Wait();
  return on_device.cpu();
}

std::vector<std::string> Gang::Gather(const std::string& text) {
  if (!connection_) return {text};
  // Each rank fills its own part of a tensor of zeros.
  at::Tensor sizes = at::zeros({size()}, at::kLong);
  sizes[rank()] = std::ssize(text);
  sizes = SumOnHost(sizes);
  const at::Tensor ends = sizes.cumsum(0);
  const auto start_of = [&](int it) { return ends[it].sub(sizes[it]).item<int64_t>(); };
  at::Tensor bytes = at::zeros({ends[-1].item<int64_t>() + 1}, at::kByte);
  std::ranges::copy(text, static_cast<char*>(bytes.data_ptr()) + start_of(rank()));
  bytes = SumOnHost(bytes);
  std::vector<std::string> texts(size());
  for (int it = 0; it < size(); ++it)
    texts[it].assign(static_cast<char*>(bytes.data_ptr()) + start_of(it),
                     sizes[it].item<int64_t>());
  return texts;
}

void Gang::Leave() {
  if (!connection_) return;
  SumOnHost(at::zeros({1}));
  connection_->lifeline->SayGoodbye();
  connection_->lifeline.reset();
  connection_->backend->shutdown();
  connection_.reset();
}

void Gang::Abandon() {
  if (!connection_) return;
  connection_->lifeline.reset();
  connection_->backend->abort();
  connection_.reset();
}

}  // namespace cairn::train
