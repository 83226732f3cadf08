#include "worker/train/gradients.h"

#include <ATen/ops/_foreach_add.h>
#include <torch/csrc/autograd/autograd.h>

namespace cairn::train {

Gradients::Gradients(const Model& model, const at::Tensor& flat, Gang& gang)
    : gang_(gang), arrived_(model.trainable().size()) {
  // NCCL needs larger messages than Gloo to reach its speed.
  const int64_t bucket_elements = flat.is_cpu() ? 1 << 20 : 6 << 20;
  for (const Model::Parameter& parameter : model.trainable()) {
    parameters_.push_back(parameter.tensor);
    sums_.push_back(parameter.In(flat));
  }
  size_t end = parameters_.size();
  int64_t end_offset = flat.numel();
  for (size_t i = end; i-- > 0;) {
    if (gang.size() > 1) {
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
void Gradients::AddArrived(size_t first, size_t end) {
  std::vector<at::Tensor> sums, addends;
  for (size_t i = first; i < end; ++i) {
    if (!arrived_[i].defined()) continue;
    sums.push_back(sums_[i]);
    const at::Tensor gradient = std::exchange(arrived_[i], {});
    addends.push_back(gradient.is_sparse() ? gradient.to_dense() : gradient.contiguous());
  }
  if (!sums.empty()) at::_foreach_add_(sums, addends);
}

void Gradients::Add(const at::Tensor& loss, bool start_sums) {
  starts_sums_ = start_sums && !hooks_.empty();
  for (Bucket& bucket : buckets_) bucket.missing = bucket.end - bucket.first;
  if (loss.requires_grad()) {
    std::vector<at::Tensor> all = torch::autograd::grad({loss}, parameters_, {}, std::nullopt,
                                                        /*create_graph=*/false,
                                                        /*allow_unused=*/true);
    if (!starts_sums_) arrived_ = std::move(all);
  }
  starts_sums_ = false;
  AddArrived(0, parameters_.size());
}

void Gradients::OnGradient(size_t parameter, size_t bucket, const at::Tensor& gradient) {
  if (!starts_sums_) return;
  arrived_[parameter] = gradient;
  --buckets_[bucket].missing;
  // In one order on every rank, whatever the order in which they fill.
  for (; started_ < buckets_.size() && buckets_[started_].missing == 0; ++started_) {
    AddArrived(buckets_[started_].first, buckets_[started_].end);
    gang_.StartSum(buckets_[started_].flat);
  }
}

void Gradients::StartRemainingSums() {
  for (size_t i = std::exchange(started_, 0); i < buckets_.size(); ++i)
    gang_.StartSum(buckets_[i].flat);
}

}  // namespace cairn::train
