#include "worker/toolkit/train/learning/replays.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>

#include <algorithm>

#include "absl/strings/str_format.h"
#include "base/environment.h"
#include "base/text.h"
#include "worker/toolkit/train/device/runtime.h"
#include "worker/toolkit/train/interpreter/host_twins.h"

namespace cairn::train {
namespace {

constexpr int kMostRecordings = 128;

// A job that shares its card may take only its own part of what is free.
double FreeForThisJob(const GpuMemory& memory) {
  const double share = ParseFloat(EnvironmentVariable("CAIRN_GPU_SHARE")).value_or(1);
  const auto free = static_cast<double>(memory.free);
  if (share >= 1) return free;
  return std::min(free, share * static_cast<double>(CurrentGpu().card.memory_bytes) -
                            static_cast<double>(memory.reserved));
}

}  // namespace

void Replays::Extent::Include(BatchShape shape) {
  const double own = static_cast<double>(shape.rows) * shape.frames;
  frames = std::max(frames, own);
  frame_pairs = std::max(frame_pairs, own * shape.frames);
}

void Replays::Expect(BatchShape shape) { expected_.Include(shape); }

void Replays::Forget() {
  if (recorded_ > 0) CurrentGpu().work.synchronize();  // A replay may still be running.
  // One stays alive, since all share one pool of memory, which ends with the last of them.
  for (auto& [shape, recording] : std::exchange(recordings_, {})) {
    if (recording.replay && !outdated_) outdated_ = std::move(recording.replay);
  }
  recorded_ = 0;
}

void Replays::SayOnce(const char* reason) {
  if (!std::exchange(has_said_, true))
    absl::PrintF("some steps are not replayed as graphs: %s\n", reason);
}

// Recordings keep their working memory apart from that of ordinary passes. There must be room for
// the largest pass in both, so that a training never runs out of memory because of a recording.
bool Replays::HasRoomForAnother() {
  const GpuMemory memory = CurrentGpu().accelerator.Memory();
  const double growth =
      std::max({1.0, expected_.frames / seen_.frames, expected_.frame_pairs / seen_.frame_pairs});
  if (recorded_ == kMostRecordings) {
    SayOnce("the batches have too many shapes");
  } else if (2 * growth * (memory.most_used - memory.used) > 0.9 * FreeForThisJob(memory)) {
    SayOnce("the GPU may lack the memory for them");
  } else {
    return true;
  }
  return false;
}

BatchTensors Replays::InputsLike(const BatchTensors& batch) {
  const int64_t count = batch.frames.numel();
  if (!frames_.defined() || frames_.numel() < count)
    frames_ = at::empty({count * 3 / 2}, batch.frames.options());
  return {frames_.narrow(0, 0, count).view_as(batch.frames), at::empty_like(batch.counts),
          at::empty_like(batch.labels)};
}

at::Tensor Replays::Run(const BatchTensors& batch, const Pass& pass) {
  const auto [place, is_first] = recordings_.try_emplace(batch.shape());
  Recording& recording = place->second;
  seen_.Include(batch.shape());
  if (!recording.replay && (is_first || !recording.is_possible || !HasRoomForAnother())) {
    // A first pass may hold a race, in which PyTorch's kernel runs even if it loses.
    const int64_t uses = HostTwins::Uses();
    at::Tensor result = pass(batch);
    recording.is_possible = HostTwins::Uses() == uses;
    if (!is_first && !recording.is_possible)
      SayOnce("a kernel of PyTorch's is the faster, and needs the lengths on the host");
    return result;
  }
  if (!recording.replay) recording.inputs = InputsLike(batch);
  recording.inputs.frames.copy_(batch.frames);
  recording.inputs.counts.copy_(batch.counts);
  recording.inputs.labels.copy_(batch.labels);
  if (recording.replay) {
    recording.replay();
  } else {
    recording.replay =
        CurrentGpu().accelerator.RunAndRecord([&] { recording.result = pass(recording.inputs); });
    ++recorded_;
  }
  return recording.result.clone();
}

}  // namespace cairn::train
