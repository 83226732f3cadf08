#include "worker/toolkit/train/input/feeder.h"

#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include <algorithm>
#include <chrono>

#include "base/status.h"
#include "worker/toolkit/data/features/front_end.h"
#include "worker/toolkit/train/device/runtime.h"

namespace cairn::train {
namespace {

// Plain loops, since LibTorch's would start a team of threads for each of the loader's.
at::Tensor PaddedFrames(const data::Batch& batch, BatchShape shape, const FeedOptions& options) {
  const at::Tensor all =
      EmptyOnHost({shape.rows, shape.frames, options.dim}, at::kFloat, options.device);
  for (int64_t row = 0; row < shape.rows; ++row) {
    const int64_t count = row < batch.size() ? batch.lengths[row] * options.dim : 0;
    float* frames = all.data_ptr<float>() + row * shape.frames * options.dim;
    if (count > 0 && !batch.front_end)
      std::copy_n(batch.frames.data() + row * batch.max_length * options.dim, count, frames);
    std::fill(frames + count, frames + shape.frames * options.dim, 0.0F);
  }
  return batch.front_end && batch.front_end->type().is_waveform() ? all.squeeze(2) : all;
}

LoadedBatch InHostTensors(data::Batch batch, const FeedOptions& options) {
  if (batch.size() == 0) return {{std::move(batch)}};
  BatchShape shape{batch.size(), batch.max_length, 1};
  for (const auto& labels : batch.targets)
    shape.labels = std::max(shape.labels, std::ssize(labels));
  if (options.pad_within_rows) shape = Padded(shape, *options.pad_within_rows);
  const c10::DeviceGuard pin_for(options.device);
  BatchTensors tensors{
      .counts = EmptyOnHost({BatchTensors::kCounts, shape.rows}, at::kLong, options.device),
      .labels = EmptyOnHost({shape.rows, shape.labels}, at::kLong, options.device)};
  SampleTensors samples;
  if (batch.front_end && !options.device.is_cpu()) {
    samples = SampleTensors::Of(batch, shape, options.device);
  } else {
    tensors.frames = PaddedFrames(batch, shape, options);
  }
  auto counts = tensors.counts.accessor<int64_t, 2>();
  for (int64_t row = 0; row < shape.rows; ++row) {
    const bool is_sequence = row < batch.size();
    const int64_t length = is_sequence ? batch.lengths[row] : 0;
    std::span<const int32_t> own;
    if (row < std::ssize(batch.targets)) own = batch.targets[row];
    int64_t* labels = tensors.labels.data_ptr<int64_t>() + row * shape.labels;
    std::fill(std::ranges::copy(own, labels).out, labels + shape.labels, -1);
    counts[BatchTensors::kFrames][row] = length;
    counts[BatchTensors::kLabels][row] = std::ssize(own);
    counts[BatchTensors::kLeastFrames][row] =
        is_sequence && options.least_frames ? options.least_frames(own) : INT64_MAX;
    counts[BatchTensors::kIsSequence][row] = is_sequence;
  }
  batch.frames = std::vector<float>();
  return {{std::move(batch), tensors.counts[BatchTensors::kFrames], tensors}, samples};
}

void UploadBesideTheWork(std::initializer_list<at::Tensor*> tensors, at::Device device) {
  const Gpu& gpu = CurrentGpu();
  const c10::impl::VirtualGuardImpl streams(device.type());
  c10::Event arrival(device.type());
  {
    const c10::StreamGuard beside_the_work(gpu.uploads);
    for (at::Tensor* tensor : tensors) {
      if (!tensor->defined()) continue;
      *tensor = tensor->to(device, tensor->scalar_type(), /*non_blocking=*/true);
      // Otherwise a later upload could get this memory while the work still reads it.
      streams.recordDataPtrOnStream(tensor->storage().data_ptr(), gpu.work);
    }
    arrival.record(gpu.uploads);
  }
  arrival.block(gpu.work);
}

// `front_end` is made for the first batch that needs one.
DeviceBatch Delivered(LoadedBatch loaded, at::Device device,
                      std::optional<GpuFrontEnd>& front_end) {
  auto& [batch, samples] = loaded;
  BatchTensors& tensors = batch.tensors;
  if (batch.host.size() == 0) return std::move(batch);
  if (!device.is_cpu()) {
    UploadBesideTheWork({&tensors.frames, &tensors.counts, &tensors.labels, &samples.samples,
                         &samples.counts, &samples.masked},
                        device);
  }
  if (batch.host.front_end && device.is_cpu()) {
    ComputeFrames(batch.host, tensors.frames);
  } else if (batch.host.front_end) {
    if (!front_end) front_end.emplace(*batch.host.front_end, device);
    tensors.frames = front_end->Frames(samples);
  }
  batch.host.samples.clear();
  return std::move(batch);
}

}  // namespace

DeviceBatch OnDevice(data::Batch batch, const FeedOptions& options) {
  std::optional<GpuFrontEnd> front_end;
  return Delivered(InHostTensors(std::move(batch), options), options.device, front_end);
}

Feeder::Feeder(const data::Loader& loader, const data::BatchPlan& plan, const FeedOptions& options)
    : device_(options.device),
      batches_(plan.size(), options.threads,
               [loader, plan, options](size_t index) -> absl::StatusOr<LoadedBatch> {
                 CAIRN_ASSIGN_OR_RETURN(data::Batch batch, loader.Load(plan[index]));
                 return InHostTensors(std::move(batch), options);
               }) {}

absl::StatusOr<DeviceBatch> Feeder::Next() {
  const auto start = std::chrono::steady_clock::now();
  CAIRN_ASSIGN_OR_RETURN(LoadedBatch batch, batches_.Next());
  seconds_waited_ +=
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return Delivered(std::move(batch), device_, front_end_);
}

}  // namespace cairn::train
