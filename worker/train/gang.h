// The ranks of one training, on c10d: NCCL between GPUs and Gloo between CPUs.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <string>
#include <vector>

#include "worker/train/rendezvous.h"

namespace cairn::train {

// All ranks must make the same calls in the same order. When one dies, the others' calls throw.
// With one rank, nothing is connected and every call returns at once.
class Gang {
 public:
  static absl::StatusOr<std::unique_ptr<Gang>> Join(const Rendezvous& rendezvous,
                                                    at::Device device);
  ~Gang();

  int rank() const { return rank_; }
  int size() const { return size_; }
  bool leads() const { return rank_ == 0; }

  // Adds up `tensor` over the ranks, in place and in the background until Wait.
  void StartSum(const at::Tensor& tensor);
  void Wait();

  // Replaces everyone's with the leader's.
  void Broadcast(const at::Tensor& tensor);
  void Broadcast(std::string& text);
  void Barrier();

 private:
  struct Connection;

  Gang(const Rendezvous& rendezvous, at::Device device);

  int rank_;
  int size_;
  at::Device device_;
  std::unique_ptr<Connection> connection_;
};

// Sums gradients over the ranks in buckets, each as soon as the backward pass has filled it.
class GradientBuckets {
 public:
  // `gradients` is flat, and holds those of `parameters` in their order from `offsets` on.
  GradientBuckets(Gang& gang, const at::Tensor& gradients, std::vector<at::Tensor> parameters,
                  const std::vector<int64_t>& offsets);
  GradientBuckets(const GradientBuckets&) = delete;
  ~GradientBuckets();

  // Call it before the last backward pass of a step.
  void Arm();
  // Starts the buckets that have not started, as on a rank that had no data. Gang::Wait follows.
  void StartRest();

 private:
  struct Bucket {
    at::Tensor gradients;
    int parameters = 0;
    int missing = 0;
  };

  void OnGradient(size_t bucket);

  Gang& gang_;
  std::vector<at::Tensor> parameters_;
  std::vector<Bucket> buckets_;  // Last layers first.
  size_t started_ = 0;
  bool armed_ = false;
};

}  // namespace cairn::train
