#include "worker/train/gang.h"

#include <ATen/ops/from_blob.h>
#include <ATen/ops/full.h>
#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>

#include <cstdlib>
#include <functional>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#ifdef USE_C10D_NCCL
#include <c10/cuda/CUDAFunctions.h>

#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#endif

#include "base/status.h"

namespace cairn::train {
namespace {

// Evaluation is shared out like training, so the longest wait is for the leader to read or write a
// checkpoint. A rank that dies is noticed at once, by its closed connections.
constexpr std::chrono::minutes kTimeout(30);
constexpr int64_t kBucketElements = 1 << 20;

absl::StatusOr<c10::intrusive_ptr<c10d::Backend>> Connect(const Rendezvous& rendezvous,
                                                          at::Device device) {
  const bool serves = rendezvous.rank == 0 && !rendezvous.launcher_serves_store;
  const c10d::TCPStoreOptions store_options{
      .port = rendezvous.master_port,
      .isServer = serves,
      .waitWorkers = false,
      .timeout = kTimeout,
      .masterListenFd = serves ? rendezvous.BindMasterSocket() : std::nullopt,
      .useLibUV = false};
  const auto store = c10::make_intrusive<c10d::PrefixStore>(
      "cairn", c10::make_intrusive<c10d::TCPStore>(rendezvous.master_address, store_options));
  if (device.is_cuda()) {
#ifdef USE_C10D_NCCL
    c10::cuda::set_device(device.index());
    const auto options = c10d::ProcessGroupNCCL::Options::create();
    options->timeout = kTimeout;
    return c10::make_intrusive<c10d::ProcessGroupNCCL>(store, rendezvous.rank, rendezvous.size,
                                                       options);
#else
    return absl::FailedPreconditionError(
        "several ranks on GPUs need NCCL; build cairn in the CUDA environment");
#endif
  }
  using Gloo = c10d::ProcessGroupGloo;
  const auto options = Gloo::Options::create(kTimeout);
  if (const char* interface = std::getenv("GLOO_SOCKET_IFNAME")) {
    options->devices.push_back(Gloo::createDeviceForInterface(interface));
  } else {
    CAIRN_ASSIGN_OR_RETURN(const std::string address, rendezvous.OwnAddress());
    options->devices.push_back(Gloo::createDeviceForHostname(address));
  }
  return c10::make_intrusive<Gloo>(store, rendezvous.rank, rendezvous.size, options);
}

class GradientHook : public torch::autograd::PostAccumulateGradHook {
 public:
  explicit GradientHook(std::function<void()> call) : call_(std::move(call)) {}
  void operator()(const at::Tensor&) override { call_(); }

 private:
  std::function<void()> call_;
};

}  // namespace

struct Gang::Connection {
  c10::intrusive_ptr<c10d::Backend> backend;
  std::vector<c10::intrusive_ptr<c10d::Work>> pending;
};

Gang::Gang(const Rendezvous& rendezvous, at::Device device)
    : rank_(rendezvous.rank), size_(rendezvous.size), device_(device) {}

Gang::~Gang() = default;

absl::StatusOr<std::unique_ptr<Gang>> Gang::Join(const Rendezvous& rendezvous, at::Device device) {
  std::unique_ptr<Gang> gang(new Gang(rendezvous, device));
  // A lone rank that was launched as a gang uses NCCL too, so that one GPU is enough to check it.
  if (rendezvous.size > 1 || (device.is_cuda() && rendezvous.master_port != 0)) {
    CAIRN_ASSIGN_OR_RETURN(auto backend, Connect(rendezvous, device));
    gang->connection_ = std::make_unique<Connection>(std::move(backend));
  }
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
        absl::StrCat("rank ", rank_,
                     " lost contact with another rank, whose log has the cause: ", error.what()));
  }
}

void Gang::Broadcast(const at::Tensor& tensor) {
  if (!connection_ || tensor.numel() == 0) return;
  std::vector<at::Tensor> tensors = {tensor};
  connection_->pending.push_back(connection_->backend->broadcast(tensors));
  Wait();
}

void Gang::Broadcast(std::string& text) {
  if (!connection_) return;
  const at::Tensor size = at::full({1}, std::ssize(text), at::dtype(at::kLong).device(device_));
  Broadcast(size);
  text.resize(size.item<int64_t>());
  const at::Tensor on_host = at::from_blob(text.data(), {std::ssize(text)}, at::kByte);
  const at::Tensor on_device = on_host.to(device_);
  Broadcast(on_device);
  on_host.copy_(on_device);
}

void Gang::Barrier() {
  const at::Tensor token = at::full({1}, 0.0, at::TensorOptions(device_));
  StartSum(token);
  Wait();
  token.cpu();  // NCCL waits only on the device's stream.
}

GradientBuckets::GradientBuckets(Gang& gang, const at::Tensor& gradients,
                                 std::vector<at::Tensor> parameters,
                                 const std::vector<int64_t>& offsets)
    : gang_(gang), parameters_(std::move(parameters)) {
  if (gang.size() == 1) return;
  int64_t end = gradients.numel();
  Bucket open;
  for (size_t i = parameters_.size(); i-- > 0;) {
    torch::autograd::impl::set_post_acc_grad_hooks(
        parameters_[i],
        std::make_unique<GradientHook>([this, bucket = buckets_.size()] { OnGradient(bucket); }));
    ++open.parameters;
    if (i > 0 && end - offsets[i] < kBucketElements) continue;
    open.gradients = gradients.slice(0, offsets[i], end);
    buckets_.push_back(std::exchange(open, {}));
    end = offsets[i];
  }
}

GradientBuckets::~GradientBuckets() {
  for (const at::Tensor& parameter : parameters_) {
    torch::autograd::impl::set_post_acc_grad_hooks(parameter, nullptr);
  }
}

void GradientBuckets::Arm() {
  for (Bucket& bucket : buckets_) bucket.missing = bucket.parameters;
  started_ = 0;
  armed_ = true;
}

void GradientBuckets::OnGradient(size_t bucket) {
  if (!armed_) return;
  --buckets_[bucket].missing;
  // In one order on every rank, whatever the order in which they fill.
  while (started_ < buckets_.size() && buckets_[started_].missing == 0) {
    gang_.StartSum(buckets_[started_++].gradients);
  }
}

void GradientBuckets::StartRest() {
  armed_ = false;
  while (started_ < buckets_.size()) gang_.StartSum(buckets_[started_++].gradients);
}

}  // namespace cairn::train
