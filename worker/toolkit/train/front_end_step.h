// The step ahead of the model, which makes a batch's frames of its samples and masks them.
#pragma once

#include <ATen/core/Tensor.h>

#include "worker/toolkit/data/loader.h"
#include "worker/graph/program.h"
#include "worker/toolkit/train/interpreter.h"
#include "worker/toolkit/train/padding.h"

namespace cairn::train {

// On a CPU. `frames` has a row for each sequence or more, and their padding is left as it is.
void ComputeFrames(const data::Batch& batch, const at::Tensor& frames);

// What a GPU gets in place of a batch's frames.
struct SampleTensors {
  at::Tensor samples;  // [row, sample]
  at::Tensor counts;   // [row]
  at::Tensor masked;   // [row, time + dim], true for a masked frame or feature; or undefined.

  // In pinned memory. Any thread may call it.
  static SampleTensors Of(const data::Batch& batch, BatchShape shape, at::Device device);
};

// It only queues work on the device.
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
