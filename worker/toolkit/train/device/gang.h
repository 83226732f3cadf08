// The ranks of one training, on c10d: NCCL between GPUs and Gloo between CPUs.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <string>
#include <vector>

#include "worker/toolkit/train/ranks/lifeline.h"

namespace cairn::train {

// All ranks must make the same calls in the same order. When one dies, the others' calls throw, or
// else `on_loss` is called. With one rank, nothing is connected and every call returns at once.
class Gang {
 public:
  static absl::StatusOr<std::unique_ptr<Gang>> Join(const Rendezvous& rendezvous, at::Device device,
                                                    Lifeline::OnLoss on_loss);
  ~Gang();

  int rank() const { return rendezvous_.rank; }
  int size() const { return rendezvous_.size; }
  bool leads() const { return rank() == 0; }
  bool spans_nodes() const { return rendezvous_.local_size < size(); }

  // Adds up `tensor` over the ranks, in place and in the background until Wait.
  void StartSum(const at::Tensor& tensor);
  // On a GPU it is the current stream that waits, and not the host.
  void Wait();

  // Replaces everyone's with the leader's.
  void Broadcast(const at::Tensor& tensor);
  void Broadcast(std::string& text);
  // Each rank's text, by rank.
  std::vector<std::string> Gather(const std::string& text);

  // Waits for all ranks, and closes the connections in order.
  void Leave();
  // After a failure: closes them without waiting, which ends the other ranks.
  void Abandon();

 private:
  struct Connection;

  Gang(Rendezvous rendezvous, at::Device device);
  at::Tensor SumOnHost(const at::Tensor& tensor);

  const Rendezvous rendezvous_;
  const at::Device device_;
  std::unique_ptr<Connection> connection_;
};

}  // namespace cairn::train
