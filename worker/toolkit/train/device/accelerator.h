// What the trainer needs of a GPU beyond PyTorch's device-neutral interfaces. It lives in a library
// of its own, so that a job on CPUs loads nothing of CUDA, and so that tests can put a stand-in in
// its place.
#pragma once

#include <c10/core/DeviceType.h>
#include <c10/util/intrusive_ptr.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ops/cuda/layers/kernels.h"
#include "worker/toolkit/train/ranks/rendezvous.h"

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

namespace cairn::train {

struct Card {
  std::string name;
  std::string uuid;
  int64_t memory_bytes = 0;
  int architecture = 0;  // As in 90.
};

struct GpuLibraries {
  std::string cuda;
  std::string cudnn;
  std::string nccl;
  std::vector<int> architectures;  // Those that cairn's kernels have machine code for.
};

// In bytes, of this process on the current card.
struct GpuMemory {
  int64_t used = 0;
  int64_t most_used = 0;
  int64_t reserved = 0;
  int64_t free = 0;  // Of the card, whoever else uses it.
};

class Accelerator {
 public:
  virtual ~Accelerator() = default;

  virtual c10::DeviceType type() const = 0;
  virtual GpuLibraries Libraries() const = 0;
  // At least one, or the reason why there is none.
  virtual absl::StatusOr<std::vector<Card>> Cards() const = 0;
  // Makes a card the current one. All that follows concerns it and its current stream.
  virtual void Use(int index) = 0;

  virtual std::unique_ptr<ops::layers::Kernels> LayerKernels() const = 0;
  virtual GpuMemory Memory() const = 0;
  // Waits for the card before and after `work`.
  virtual double Seconds(const std::function<void()>& work) = 0;
  // Does `work` once, and returns a function that queues the same kernels on the same addresses
  // again. `work` must not wait for the card, nor take anything from the host but its constants.
  // Recordings share their working memory, so a replay's results last until the next replay.
  virtual std::function<void()> RunAndRecord(const std::function<void()>& work) = 0;

  virtual c10::intrusive_ptr<c10d::Backend> Connect(const c10::intrusive_ptr<c10d::Store>& store,
                                                    const Rendezvous& rendezvous) = 0;
};

}  // namespace cairn::train

// The library's one entry.
extern "C" cairn::train::Accelerator* cairn_new_accelerator();
