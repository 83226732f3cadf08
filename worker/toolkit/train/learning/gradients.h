// The backward pass, which adds to one flat tensor of gradients and sums that over the ranks.
#pragma once

#include "worker/toolkit/train/device/gang.h"
#include "worker/toolkit/train/model/model.h"

namespace cairn::train {

// The sum goes in buckets, each as soon as the backward pass has filled it. Python code may start
// backward passes of its own within ours, so with a live module the sums start only after it.
class Gradients {
 public:
  // `flat` is laid out like the model's parameters. The model and the gang must outlive it.
  Gradients(const Model& model, const at::Tensor& flat, Gang& gang);
  Gradients(const Gradients&) = delete;
  ~Gradients();

  const at::Tensor& flat() const { return flat_; }

  // Adds the gradient of `loss`. With `start_sums`, this is the step's last pass.
  void Add(const at::Tensor& loss, bool start_sums);
  // For a live module: adds the gradient to `flat`, which is laid out like flat(). With `retain`,
  // another pass follows.
  void AddTo(const at::Tensor& flat, const at::Tensor& loss, bool retain);
  // Starts the sums that have not started, as on a rank that had no data. Gang::Wait follows.
  void StartRemainingSums();
  // Whether each weight has got a gradient on any rank since the last call. A graph is the same in
  // every step, so there all weights count as having got one.
  std::vector<bool> TakeReached();

 private:
  struct Bucket {
    size_t first = 0;  // Its parameters.
    size_t end = 0;
    at::Tensor flat;
    size_t missing = 0;
  };

  void OnGradient(size_t parameter, size_t bucket, const at::Tensor& gradient);
  void AddArrived(size_t first, size_t end, const at::Tensor& flat);

  const Model& model_;
  Gang& gang_;
  const at::Tensor flat_;
  std::vector<at::Tensor> parameters_;
  std::vector<at::Tensor> sums_;     // For each parameter, a view of the flat tensor.
  std::vector<at::Tensor> arrived_;  // From the running pass, and not added yet.
  std::string reached_;              // '1' or '0' for each parameter.
  std::vector<std::pair<size_t, unsigned>> hooks_;
  std::vector<Bucket> buckets_;  // Last layers first.
  size_t started_ = 0;
  bool starts_sums_ = false;
};

}  // namespace cairn::train
