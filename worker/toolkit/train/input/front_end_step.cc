#include "worker/toolkit/train/input/front_end_step.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/where.h>

#include <algorithm>

#include "ops/kernels/parallel.h"
#include "worker/toolkit/data/features/front_end.h"
#include "worker/toolkit/train/device/runtime.h"
#include "worker/toolkit/train/input/front_end_graph.h"

namespace cairn::train {

void ComputeFrames(const data::Batch& batch, const at::Tensor& frames) {
  constexpr int64_t kCyclesPerSample = 20;
  const int64_t dim = batch.front_end->type().dim;
  const int64_t samples = batch.size() * batch.front_end->Samples(batch.max_length);
  float* const first = frames.data_ptr<float>();
  const int64_t stride = frames.stride(0);
  ops::ParallelFor(batch.size(), samples * kCyclesPerSample, [&](int64_t row) {
    const std::span own(first + row * stride, batch.lengths[row] * dim);
    batch.front_end->Compute(batch.samples[row], own);
    if (!batch.masks.empty()) batch.masks[row].Apply(own, dim);
  });
}

// Plain loops, since LibTorch's would start a team of threads for each of the loader's.
SampleTensors SampleTensors::Of(const data::Batch& batch, BatchShape shape, at::Device device) {
  const int64_t width = batch.front_end->Samples(shape.frames);
  SampleTensors tensors{EmptyOnHost({shape.rows, width}, at::kFloat, device),
                        EmptyOnHost({shape.rows}, at::kLong, device)};
  for (int64_t row = 0; row < shape.rows; ++row) {
    std::span<const float> own;
    if (row < batch.size()) own = batch.samples[row];
    float* samples = tensors.samples.data_ptr<float>() + row * width;
    std::fill(std::ranges::copy(own, samples).out, samples + width, 0.0F);
    tensors.counts.data_ptr<int64_t>()[row] = std::ssize(own);
  }
  if (batch.masks.empty()) return tensors;
  const int64_t flags = shape.frames + batch.front_end->type().dim;
  tensors.masked = EmptyOnHost({shape.rows, flags}, at::kBool, device);
  bool* masked = tensors.masked.data_ptr<bool>();
  std::fill_n(masked, shape.rows * flags, false);
  for (const data::Masks& masks : batch.masks) {
    for (const auto [start, count] : masks.times) std::fill_n(masked + start, count, true);
    for (const auto [start, count] : masks.features)
      std::fill_n(masked + shape.frames + start, count, true);
    masked += flags;
  }
  return tensors;
}

GpuFrontEnd::GpuFrontEnd(const data::FrontEnd& front_end, at::Device device)
    : program_(FrontEndProgram(front_end)), interpreter_(program_.graph, device) {
  for (size_t i = 0; i < program_.weights.size(); ++i) {
    tables_.push_back(Upload(at::from_blob(const_cast<char*>(program_.weights[i]->data()),
                                           program_.graph.weights[i].shape, at::kDouble),
                             device));
  }
}

at::Tensor GpuFrontEnd::Frames(const SampleTensors& batch) const {
  const std::vector<at::Tensor> made = interpreter_.Run(tables_, {batch.samples, batch.counts});
  const at::Tensor& frames = made[0];
  if (!batch.masked.defined()) return frames;
  const at::Tensor lengths = made[1].view({-1, 1, 1});
  const std::vector<at::Tensor> masks =
      batch.masked.split_with_sizes({frames.size(1), frames.size(2)}, 1);
  const at::Tensor is_frame =
      at::arange(frames.size(1), lengths.options()).unsqueeze(1).lt(lengths);
  const at::Tensor is_masked = masks[0].unsqueeze(2).logical_or(masks[1].unsqueeze(1));
  return at::where(is_masked.logical_and(is_frame), frames.sum(1, /*keepdim=*/true).div(lengths),
                   frames);
}

}  // namespace cairn::train
