// Runs CUDA kernels on the host. Each GPU thread is a fiber that runs until it must wait at a
// barrier or a shuffle. The threads released last run first, so one warp or block gets as far ahead
// of the others as the kernel's barriers allow, and a missing barrier changes the result.
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <deque>
#include <memory>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "tests/unit/ops/emulator/cuda_runtime.h"
#include "tests/unit/ops/emulator/settings.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace cairn::emulator {
namespace {

constexpr int kWarp = 32;
constexpr size_t kStackBytes = size_t{64} << 10;
constexpr size_t kGuardBytes = 4096;
constexpr unsigned char kPoison = 0xFF;  // NaN as a float.

struct Fiber;

struct Barrier {
  size_t expected = 0;
  std::vector<Fiber*> waiting;
};

struct Block {
  struct Warp {
    Barrier barrier{kWarp};
    // Two sets take turns: a lane may enter the next shuffle before the others have read this one.
    std::array<std::array<uint64_t, kWarp>, 2> values;
  };

  unsigned index = 0;
  Barrier barrier;
  bool all_agree = true;
  std::vector<Warp> warps;
  std::vector<unsigned char> shared;
};

struct Fiber {
  std::unique_ptr<char[]> stack = std::make_unique_for_overwrite<char[]>(kStackBytes);
  bool started = false;
  std::jmp_buf resume;
  Block* block = nullptr;
  unsigned index = 0;
  unsigned shuffles = 0;
  bool vote = false;
};

// NOLINTNEXTLINE(bugprone-random-generator-seed): each launch seeds it.
class Scheduler {
 public:
  static Scheduler& Instance() {
    static auto* const scheduler = new Scheduler;
    return *scheduler;
  }

  cudaError_t Launch(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
    const Settings& settings = CurrentSettings();
    const bool cooperative = config.numAttrs > 0 && config.attrs[0].val.cooperative;
    gridDim = config.gridDim;
    blockDim = config.blockDim;
    if (gridDim.x == 0 || blockDim.x == 0 || blockDim.x > 1024 || blockDim.x % kWarp != 0 ||
        std::cmp_greater(config.dynamicSmemBytes, settings.shared_bytes) ||
        (cooperative && std::cmp_greater(gridDim.x, settings.multiprocessors))) {
      return cudaErrorInvalidConfiguration;
    }
    thread_ = &thread;
    random_.seed(settings.order);
    std::vector<unsigned> indexes(gridDim.x);
    std::iota(indexes.begin(), indexes.end(), 0);
    Arrange(indexes);
    // Without a cooperative launch a grid barrier never opens, which is reported as a deadlock.
    grid_ = {cooperative ? size_t{gridDim.x} * blockDim.x : SIZE_MAX};
    while (!indexes.empty()) {
      std::vector<Block> blocks(cooperative ? indexes.size() : 1);
      for (Block& block : blocks) {
        block = {.index = indexes.back(),
                 .barrier = {blockDim.x},
                 .warps = std::vector<Block::Warp>(blockDim.x / kWarp),
                 .shared = std::vector(config.dynamicSmemBytes + kGuardBytes, kPoison)};
        indexes.pop_back();
      }
      if (const cudaError_t error = Run(blocks); error != cudaSuccess) return error;
    }
    return cudaSuccess;
  }

  Fiber& running() const { return *running_; }
  Barrier& grid() { return grid_; }

  void Wait(Barrier& barrier) {
    barrier.waiting.push_back(running_);
    ReleaseIfComplete(barrier);
    Yield();
  }

 private:
  // Orders work that is taken from the back.
  template <typename T>
  void Arrange(std::vector<T>& items) {
    const int order = CurrentSettings().order;
    if (order > 1) return std::shuffle(items.begin(), items.end(), random_);
    std::ranges::sort(items, [&](const T& a, const T& b) {
      return order == 0 ? Rank(a) > Rank(b) : Rank(a) < Rank(b);
    });
  }
  static uint64_t Rank(unsigned block) { return block; }
  static uint64_t Rank(const Fiber* fiber) {
    return uint64_t{fiber->block->index} << 32 | fiber->index;
  }

  void ReleaseIfComplete(Barrier& barrier) {
    if (barrier.waiting.size() < barrier.expected) return;
    Block& block = *running_->block;
    if (&barrier == &block.barrier) {
      for (Fiber* fiber : barrier.waiting) fiber->vote = block.all_agree;
      block.all_agree = true;
    }
    Arrange(barrier.waiting);
    ready_.insert(ready_.end(), barrier.waiting.begin(), barrier.waiting.end());
    barrier.waiting.clear();
  }

  cudaError_t Run(std::vector<Block>& blocks) {
    unfinished_ = blocks.size() * blockDim.x;
    if (fibers_.size() < unfinished_) fibers_.resize(unfinished_);
    for (size_t i = 0; i < unfinished_; ++i) {
      fibers_[i].block = &blocks[i / blockDim.x];
      fibers_[i].index = i % blockDim.x;
      fibers_[i].shuffles = 0;
      ready_.push_back(&fibers_[i]);
    }
    Arrange(ready_);
    while (!ready_.empty()) {
      running_ = ready_.back();
      ready_.pop_back();
      threadIdx.x = running_->index;
      blockIdx.x = running_->block->index;
      Resume();
    }
    if (unfinished_ > 0) {
      fibers_.clear();
      return cudaErrorLaunchFailure;
    }
    for (const Block& block : blocks) {
      if (std::count(block.shared.end() - kGuardBytes, block.shared.end(), kPoison) !=
          kGuardBytes) {
        return cudaErrorIllegalAddress;
      }
    }
    return cudaSuccess;
  }

  // swapcontext makes a system call, so it only starts a fiber; later switches are jumps.
  [[gnu::noinline]] void Resume() {
    if (_setjmp(scheduler_) != 0) return;
    if (running_->started) _longjmp(running_->resume, 1);
    running_->started = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = running_->stack.get(), .ss_size = kStackBytes};
    context.uc_link = nullptr;
    makecontext(&context, [] { Instance().ServeThreads(); }, 0);
    setcontext(&context);
  }

  [[gnu::noinline]] void Yield() {
    if (_setjmp(running_->resume) == 0) _longjmp(scheduler_, 1);
  }

  [[noreturn]] void ServeThreads() {
    while (true) {
      (*thread_)();
      --unfinished_;
      // As on a GPU, a block's barrier does not wait for threads that have returned.
      --running_->block->barrier.expected;
      ReleaseIfComplete(running_->block->barrier);
      Yield();
    }
  }

  const std::function<void()>* thread_ = nullptr;
  std::deque<Fiber> fibers_;
  std::vector<Fiber*> ready_;
  Fiber* running_ = nullptr;
  size_t unfinished_ = 0;
  Barrier grid_;
  std::jmp_buf scheduler_;
  std::minstd_rand random_;
};

}  // namespace

Settings& CurrentSettings() {
  static Settings settings;
  return settings;
}

}  // namespace cairn::emulator

using cairn::emulator::Scheduler;

cudaError_t EmulatedLaunch(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  return Scheduler::Instance().Launch(config, thread);
}

void* EmulatedSharedMemory() { return Scheduler::Instance().running().block->shared.data(); }

void EmulatedGridSync() { Scheduler::Instance().Wait(Scheduler::Instance().grid()); }

uint64_t EmulatedShuffle(uint64_t value, int source_lane) {
  auto& fiber = Scheduler::Instance().running();
  auto& values = fiber.block->warps[fiber.index / 32].values[fiber.shuffles++ % 2];
  values[fiber.index % 32] = value;
  __syncwarp();
  return values[source_lane];
}

// NOLINTBEGIN(bugprone-reserved-identifier)
void __syncwarp() {
  auto& fiber = Scheduler::Instance().running();
  Scheduler::Instance().Wait(fiber.block->warps[fiber.index / 32].barrier);
}

int __syncthreads_and(int predicate) {
  auto& fiber = Scheduler::Instance().running();
  fiber.block->all_agree = fiber.block->all_agree && predicate;
  Scheduler::Instance().Wait(fiber.block->barrier);
  return fiber.vote;
}
// NOLINTEND(bugprone-reserved-identifier)

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorLaunchFailure)
    return "some threads wait at a barrier that others never reach";
  if (error == cudaErrorIllegalAddress) return "a block wrote beyond its shared memory";
  return "the launch asks for more than the device has";
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  const auto& settings = cairn::emulator::CurrentSettings();
  *value = attribute == cudaDevAttrMultiProcessorCount ? settings.multiprocessors
                                                       : settings.shared_bytes;
  return cudaSuccess;
}
