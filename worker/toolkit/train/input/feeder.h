// Brings batches onto the training's device: several threads read them into pinned memory, and a
// stream of its own copies them while the device works on earlier ones. Samples become frames
// there, so what follows sees no difference between a corpus and stored features.
#pragma once

#include <ATen/core/Tensor.h>

#include "worker/toolkit/data/prefetcher.h"
#include "worker/toolkit/data/sets/loader.h"
#include "worker/toolkit/train/device/padding.h"
#include "worker/toolkit/train/input/front_end_step.h"

namespace cairn::train {

// A batch as tensors. It may have more rows than sequences; those have the length 0.
struct BatchTensors {
  at::Tensor frames;  // [row, time, dim], or [row, time] for a waveform; padded with zeros.
  at::Tensor counts;  // [Count, row]
  at::Tensor labels;  // [row, label], padded with -1.

  enum Count { kFrames, kLabels, kLeastFrames, kIsSequence, kCounts };

  BatchShape shape() const { return {frames.size(0), frames.size(1), labels.size(1)}; }
};

struct DeviceBatch {
  data::Batch host;  // Without its frames and samples.
  at::Tensor host_lengths;
  BatchTensors tensors;  // Undefined if the batch has no sequences.
};

// A batch that has been read, and is still on the host.
struct LoadedBatch {
  DeviceBatch batch;
  SampleTensors samples;  // If a GPU is to compute the frames.
};

struct FeedOptions {
  at::Device device;
  int64_t dim = 0;
  // How many frames a model must make of a sequence for its labels to fit.
  std::function<int64_t(std::span<const int32_t> labels)> least_frames;
  // If set, shapes are rounded up to common ones, with at most so many rows.
  std::optional<int64_t> pad_within_rows;
  int threads = 1;
};

// For one batch that is at hand.
DeviceBatch OnDevice(data::Batch batch, const FeedOptions& options);

// Use it from the thread that works on the device.
class Feeder {
 public:
  Feeder(const data::Loader& loader, const data::BatchPlan& plan, const FeedOptions& options);

  bool done() const { return batches_.done(); }
  absl::StatusOr<DeviceBatch> Next();
  // How long Next has waited for the threads since this was last called.
  double TakeSecondsWaited() { return std::exchange(seconds_waited_, 0); }

 private:
  const at::Device device_;
  double seconds_waited_ = 0;
  std::optional<GpuFrontEnd> front_end_;
  data::Prefetcher<absl::StatusOr<LoadedBatch>> batches_;
};

}  // namespace cairn::train
