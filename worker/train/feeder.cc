#include "worker/train/feeder.h"

#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include <algorithm>
#include <chrono>

#include "base/status.h"
#include "worker/train/runtime.h"

namespace cairn::train {
namespace {

// Plain loops, since LibTorch's would start a team of threads for each of the loader's.
DeviceBatch InHostTensors(data::Batch batch, const FeedOptions& options) {
  if (batch.size() == 0) return {std::move(batch)};
  BatchShape shape{batch.size(), batch.max_length, 1};
  for (const auto& labels : batch.targets)
    shape.labels = std::max(shape.labels, std::ssize(labels));
  if (options.pad_within_rows) shape = Padded(shape, *options.pad_within_rows);
  const c10::DeviceGuard pin_for(options.device);
  const BatchTensors tensors{
      EmptyOnHost({shape.rows, shape.frames, options.dim}, at::kFloat, options.device),
      EmptyOnHost({BatchTensors::kCounts, shape.rows}, at::kLong, options.device),
      EmptyOnHost({shape.rows, shape.labels}, at::kLong, options.device)};
  auto counts = tensors.counts.accessor<int64_t, 2>();
  for (int64_t row = 0; row < shape.rows; ++row) {
    const bool is_sequence = row < batch.size();
    const int64_t length = is_sequence ? batch.lengths[row] : 0;
    float* frames = tensors.frames.data_ptr<float>() + row * shape.frames * options.dim;
    if (is_sequence)
      std::copy_n(batch.frames.data() + row * batch.max_length * options.dim, length * options.dim,
                  frames);
    std::fill(frames + length * options.dim, frames + shape.frames * options.dim, 0.0F);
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
  return {std::move(batch), tensors.counts[BatchTensors::kFrames], tensors};
}

DeviceBatch Uploaded(DeviceBatch batch, at::Device device) {
  if (device.is_cpu() || batch.host.size() == 0) return batch;
  const Gpu& gpu = CurrentGpu();
  const c10::impl::VirtualGuardImpl streams(device.type());
  c10::Event arrival(device.type());
  {
    const c10::StreamGuard beside_the_work(gpu.uploads);
    for (at::Tensor* tensor :
         {&batch.tensors.frames, &batch.tensors.counts, &batch.tensors.labels}) {
      *tensor = tensor->to(device, tensor->scalar_type(), /*non_blocking=*/true);
      // Otherwise a later upload could get this memory while the work still reads it.
      streams.recordDataPtrOnStream(tensor->storage().data_ptr(), gpu.work);
    }
    arrival.record(gpu.uploads);
  }
  arrival.block(gpu.work);
  return batch;
}

}  // namespace

DeviceBatch OnDevice(data::Batch batch, const FeedOptions& options) {
  return Uploaded(InHostTensors(std::move(batch), options), options.device);
}

Feeder::Feeder(const data::Loader& loader, const data::BatchPlan& plan, const FeedOptions& options)
    : device_(options.device),
      batches_(plan.size(), options.threads,
               [loader, plan, options](size_t index) -> absl::StatusOr<DeviceBatch> {
                 CAIRN_ASSIGN_OR_RETURN(data::Batch batch, loader.Load(plan[index]));
                 return InHostTensors(std::move(batch), options);
               }) {}

absl::StatusOr<DeviceBatch> Feeder::Next() {
  const auto start = std::chrono::steady_clock::now();
  CAIRN_ASSIGN_OR_RETURN(DeviceBatch batch, batches_.Next());
  seconds_waited_ +=
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return Uploaded(std::move(batch), device_);
}

}  // namespace cairn::train
