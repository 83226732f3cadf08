#include "worker/toolkit/train/interpreter/host_twins.h"

#include <algorithm>
#include <atomic>

namespace cairn::train {
namespace {

// A search may run a language model on several threads of the CPU.
thread_local HostTwins* active_twins = nullptr;
std::atomic<int64_t> twin_uses = 0;

}  // namespace

HostTwins::HostTwins(const at::Tensor& on_device, const at::Tensor& on_host) {
  if (on_device.is_cpu()) return;
  twins_[on_device.unsafeGetTensorImpl()] = {on_device, on_device._version(), on_host};
  active_twins = this;
}

HostTwins::~HostTwins() { active_twins = nullptr; }

HostTwins::Twin* HostTwins::Find(const at::Tensor& tensor) {
  const auto found = twins_.find(tensor.unsafeGetTensorImpl());
  const bool is_unchanged = found != twins_.end() && found->second.version == tensor._version();
  return is_unchanged ? &found->second : nullptr;
}

bool HostTwins::CanRepeat(const c10::OperatorHandle& op, const c10::Stack& arguments) {
  const auto is_known = [&](const c10::IValue& value) {
    if (value.isList()) return std::ranges::none_of(value.toListRef(), &c10::IValue::isTensor);
    return !value.isTensor() || value.toTensor().is_cpu() || Find(value.toTensor()) != nullptr;
  };
  return std::ranges::all_of(arguments, is_known) && !op.schema().is_mutable() &&
         !op.hasTag(at::Tag::nondeterministic_seeded);
}

void HostTwins::Call(const c10::OperatorHandle& op, c10::Stack& stack) {
  if (active_twins == nullptr || !active_twins->CanRepeat(op, stack)) return op.callBoxed(stack);
  c10::Stack arguments = stack;
  op.callBoxed(stack);
  if (stack.size() != 1 || !stack[0].isTensor()) return;
  const at::Tensor& result = stack[0].toTensor();
  // Reals are left out, since the host could round them otherwise than the device.
  if (result.dim() > 1 || !c10::isIntegralType(result.scalar_type(), /*includeBool=*/true)) return;
  active_twins->twins_.try_emplace(result.unsafeGetTensorImpl(),
                                   Twin{result, result._version(), {}, op, std::move(arguments)});
}

// Undefined if the tensor, or one that it followed from, has no twin or has changed since.
at::Tensor HostTwins::Compute(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  Twin* twin = Find(tensor);
  if (twin == nullptr) return {};
  if (twin->on_host.defined()) return twin->on_host;
  c10::Stack stack = twin->arguments;
  for (c10::IValue& value : stack) {
    if (value.isDevice()) value = at::Device(at::kCPU);
    if (!value.isTensor()) continue;
    value = Compute(value.toTensor());
    if (!value.toTensor().defined()) return {};
  }
  twin->op->callBoxed(stack);
  return twin->on_host = stack[0].toTensor();
}

at::Tensor HostTwins::Of(const at::Tensor& tensor) {
  ++twin_uses;
  at::Tensor twin = active_twins == nullptr ? at::Tensor() : active_twins->Compute(tensor);
  return twin.defined() ? twin : tensor.cpu();
}

int64_t HostTwins::Uses() { return twin_uses; }

}  // namespace cairn::train
