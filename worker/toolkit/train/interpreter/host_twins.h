// Gives the host's copy of lengths that lie on a GPU, which is called their twin, without waiting
// for the GPU. Packed sequences and sizes such as `lengths.max().item()` need them there.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <unordered_map>

namespace cairn::train {

// While one exists, the interpreter notes how each integer tensor followed from the batch's
// lengths. The host can then do that arithmetic again by itself, if it is asked for the result.
class HostTwins {
 public:
  HostTwins(const at::Tensor& on_device, const at::Tensor& on_host);
  HostTwins(const HostTwins&) = delete;
  ~HostTwins();

  // Like op.callBoxed.
  static void Call(const c10::OperatorHandle& op, c10::Stack& stack);
  // Waits for the device only if the tensor has no twin.
  static at::Tensor Of(const at::Tensor& tensor);
  // How often Of was called. Work that depends on the host's values cannot be replayed.
  static int64_t Uses();

 private:
  struct Twin {
    at::Tensor on_device;  // Held so that no other tensor gets its address.
    int64_t version = 0;
    at::Tensor on_host;  // Undefined until it is asked for.
    std::optional<c10::OperatorHandle> op;
    c10::Stack arguments;
  };

  Twin* Find(const at::Tensor& tensor);
  bool CanRepeat(const c10::OperatorHandle& op, const c10::Stack& arguments);
  at::Tensor Compute(const at::Tensor& tensor);

  std::unordered_map<const c10::TensorImpl*, Twin> twins_;
};

}  // namespace cairn::train
