#include "worker/toolkit/train/learning/gradients.h"

#include <ATen/ops/_foreach_add.h>
#include <torch/csrc/autograd/autograd.h>

namespace cairn::train {

Gradients::Gradients(const Model& model, const at::Tensor& flat, Gang& gang)
    : model_(model),
      gang_(gang),
      flat_(flat),
      arrived_(model.trainable().size()),
      reached_(arrived_.size(), '0') {
  // NCCL needs larger messages than Gloo to reach its speed.
  const int64_t bucket_elements = flat.is_cpu() ? 1 << 20 : 6 << 20;
  for (const Model::Parameter& parameter : model.trainable()) {
    parameters_.push_back(parameter.tensor);
    sums_.push_back(parameter.In(flat));
  }
  size_t end = parameters_.size();
  int64_t end_offset = flat.numel();
  for (size_t i = end; i-- > 0;) {
    if (gang.size() > 1 && model.live() == nullptr) {
      const auto hook = [this, i, bucket = buckets_.size()](const at::Tensor& gradient) {
        OnGradient(i, bucket, gradient);
      };
      hooks_.emplace_back(i, parameters_[i].register_hook(hook));
    }
    const int64_t offset = model.trainable()[i].offset;
    if (i > 0 && end_offset - offset < bucket_elements) continue;
    buckets_.push_back({i, std::exchange(end, i), flat.slice(0, offset, end_offset)});
    end_offset = offset;
  }
}

Gradients::~Gradients() {
  for (const auto& [parameter, hook] : hooks_) parameters_[parameter].remove_hook(hook);
}

// One call for many parameters, where autograd by itself would make one for each.
void Gradients::AddArrived(size_t first, size_t end, const at::Tensor& flat) {
  std::vector<at::Tensor> sums, addends;
  for (size_t i = first; i < end; ++i) {
    if (!arrived_[i].defined()) continue;
    reached_[i] = '1';
    sums.push_back(flat.is_same(flat_) ? sums_[i] : model_.trainable()[i].In(flat));
    const at::Tensor gradient = std::exchange(arrived_[i], {});
    addends.push_back(gradient.is_sparse() ? gradient.to_dense() : gradient.contiguous());
  }
  if (!sums.empty()) at::_foreach_add_(sums, addends);
}

void Gradients::AddTo(const at::Tensor& flat, const at::Tensor& loss, bool retain) {
  model_.live()->Backward(loss, retain);
  for (size_t i = 0; i < parameters_.size(); ++i)
    arrived_[i] = std::exchange(parameters_[i].mutable_grad(), {});
  AddArrived(0, parameters_.size(), flat);
}

void Gradients::Add(const at::Tensor& loss, bool start_sums) {
  if (model_.live() != nullptr) return AddTo(flat_, loss, /*retain=*/false);
  starts_sums_ = start_sums && !hooks_.empty();
  std::vector<at::Tensor> thawed;
  std::ranges::copy_if(parameters_, std::back_inserter(thawed), &at::Tensor::requires_grad);
  for (Bucket& bucket : buckets_) {
    bucket.missing =
        std::count_if(parameters_.begin() + bucket.first, parameters_.begin() + bucket.end,
                      std::mem_fn(&at::Tensor::requires_grad));
  }
  if (loss.requires_grad()) {
    std::vector<at::Tensor> all = torch::autograd::grad({loss}, thawed, {}, std::nullopt,
                                                        /*create_graph=*/false,
                                                        /*allow_unused=*/true);
    for (size_t i = 0, next = 0; i < parameters_.size() && !starts_sums_; ++i) {
      if (parameters_[i].requires_grad()) arrived_[i] = std::move(all[next++]);
    }
  }
  starts_sums_ = false;
  AddArrived(0, parameters_.size(), flat_);
}

std::vector<bool> Gradients::TakeReached() {
  std::vector<bool> reached(parameters_.size(), model_.live() == nullptr);
  if (model_.live() == nullptr) return reached;
  for (const std::string& own : gang_.Gather(reached_)) {
    for (size_t i = 0; i < own.size(); ++i) reached[i] = reached[i] || own[i] == '1';
  }
  std::ranges::fill(reached_, '0');
  return reached;
}

void Gradients::OnGradient(size_t parameter, size_t bucket, const at::Tensor& gradient) {
  if (!starts_sums_) return;
  arrived_[parameter] = gradient;
  --buckets_[bucket].missing;
  // In one order on every rank, whatever the order in which they fill.
  for (; started_ < buckets_.size() && buckets_[started_].missing == 0; ++started_) {
    AddArrived(buckets_[started_].first, buckets_[started_].end, flat_);
    gang_.StartSum(buckets_[started_].flat);
  }
}

void Gradients::StartRemainingSums() {
  for (size_t i = std::exchange(started_, 0); i < buckets_.size(); ++i)
    gang_.StartSum(buckets_[i].flat);
}

}  // namespace cairn::train
