// The step ahead of the model, which makes a batch's frames of its samples and masks them.
#pragma once

#include <ATen/core/Tensor.h>

#include "worker/graph/program.h"
#include "worker/toolkit/data/sets/loader.h"
#include "worker/toolkit/train/device/padding.h"
#include "worker/toolkit/train/interpreter/interpreter.h"

namespace cairn::train {

// Computes the frames on a CPU. `frames` has at least a row for each sequence, and its padding is
// left as it is.
void ComputeFrames(const data::Batch& batch, const at::Tensor& frames);

// What a GPU gets in place of a batch's frames.
struct SampleTensors {
  at::Tensor samples;  // [row, sample]
  at::Tensor counts;   // [row]
  at::Tensor masked;   // [row, time + dim], true for a masked frame or feature; or undefined.

  // In pinned memory. Any thread may call it.
  static SampleTensors Of(const data::Batch& batch, BatchShape shape, at::Device device);
};

// Computes the frames on a GPU. It only queues work there, and never waits.
class GpuFrontEnd {
 public:
  GpuFrontEnd(const data::FrontEnd& front_end, at::Device device);
  GpuFrontEnd(const GpuFrontEnd&) = delete;

  at::Tensor Frames(const SampleTensors& batch) const;

 private:
  const graph::Program program_;
  const Interpreter interpreter_;
  std::vector<at::Tensor> tables_;
};

}  // namespace cairn::train
