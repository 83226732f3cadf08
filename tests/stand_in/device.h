// A stand-in for a GPU: PyTorch's PrivateUse1 device, in host memory. PyTorch's operators run on
// their CPU kernels, and cairn's on its CUDA kernels in the emulator. It is as strict as a card:
//
// - an operator refuses tensors of two devices;
// - an asynchronous copy arrives only once its stream or event is waited for;
// - a recording replays the same kernels on the same addresses, and refuses to involve the host.
//
// Its variables:
//   CAIRN_STAND_IN_MEMORY  its size in bytes
//   CAIRN_STAND_IN_ORDER   the order of the emulator's threads, as in its Settings
//   CAIRN_STAND_IN_SLOW    cairn's operators with this in their names seem to take a second, and so
//                          lose when the trainer times them against PyTorch's
//   CAIRN_STAND_IN_WRONG   if set, cuBLAS's products are a tenth too large
//   CAIRN_STAND_IN_TRACE   a file that gets a line of Counts for each update of the weights
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ops/cuda/layers/kernels.h"

namespace cairn::stand_in {

using Work = std::function<void()>;

struct Counts {
  int64_t calls = 0;  // Calls of operators, apart from those that another operator makes.
  int64_t waits = 0;  // Waits of the host, after which the device would stand idle.
  int64_t pageable_copies = 0;
  int64_t uploads_beside = 0;  // Uploads on another stream than the one that computes.
  int64_t replays = 0;
};

struct State {
  c10::DeviceIndex card = 0;  // A process uses one.
  Counts counts;              // Since the last update.
  int64_t updates = 0;
  double clock = 0;  // Simulated microseconds. Each of PyTorch's kernels takes one.
  int64_t capacity = 0;
  int64_t used = 0;
  int64_t most_used = 0;
  std::vector<Work>* recording = nullptr;
};
State& CurrentState();

// Runs a kernel, and adds it to the recording if there is one.
void Queue(const Work& kernel);
// The host waits for the device. That is counted, and delivers the current stream's copies.
void Wait();
// Delivers a copy once the current stream is waited for.
void Defer(Work delivery);
bool IsOnUploadStream();
bool IsPinned(const void* address);
void Trace(const std::string& line);

std::unique_ptr<ops::layers::Kernels> EmulatedLayerKernels();

// The same memory as a CPU tensor. It does not keep that memory alive.
at::Tensor OnHost(const at::Tensor& tensor);

}  // namespace cairn::stand_in

// For Python: returns the five counts and clears them, and records and replays.
extern "C" {
void cairn_stand_in_take_counts(cairn::stand_in::Counts* counts);
void cairn_stand_in_record(bool begins);
void cairn_stand_in_replay();
}
