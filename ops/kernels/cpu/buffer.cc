#include "ops/kernels/cpu/buffer.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

namespace cairn::ops {
namespace {

// Precedes the memory that the caller sees.
struct alignas(64) Block {
  size_t bytes;
};

constexpr size_t kSmallestPooled = size_t{32} << 10;
constexpr size_t kMostIdleBytes = size_t{256} << 20;
constexpr size_t kHugePage = size_t{2} << 20;

class Pool {
 public:
  static Pool& Instance() {
    // Never destroyed, because tensors may be released while the process exits.
    static Pool* const pool = [] {
      pthread_atfork([] { Instance().mutex_.lock(); }, [] { Instance().mutex_.unlock(); },
                     [] { Instance().mutex_.unlock(); });
      return new Pool;
    }();
    return *pool;
  }

  Block* Acquire(size_t bytes) {
    const std::lock_guard lock(mutex_);
    Block* block = TakeIdle(bytes);
    if (block == nullptr) block = Map(bytes);
    used_bytes_ += block->bytes;
    recent_peak_ = std::max(recent_peak_, used_bytes_);
    all_time_peak_ = std::max(all_time_peak_, used_bytes_);
    return block;
  }

  void Release(Block* block) {
    const std::lock_guard lock(mutex_);
    used_bytes_ -= block->bytes;
    if (block->bytes > kMostIdleBytes) {
      munmap(block, block->bytes);
      return;
    }
    idle_.push_back(block);
    idle_bytes_ += block->bytes;
    while (idle_bytes_ > std::min(2 * all_time_peak_, kMostIdleBytes)) {
      Block* oldest = idle_.front();
      idle_.erase(idle_.begin());
      idle_bytes_ -= oldest->bytes;
      munmap(oldest, oldest->bytes);
    }
  }

  size_t TakePeak() {
    const std::lock_guard lock(mutex_);
    return std::exchange(recent_peak_, used_bytes_);
  }

 private:
  // The best fit that wastes at most half, and of those the one most likely to be in cache.
  Block* TakeIdle(size_t bytes) {
    auto best = idle_.end();
    for (auto it = idle_.begin(); it != idle_.end(); ++it) {
      const size_t limit = best == idle_.end() ? 2 * bytes : (*best)->bytes;
      if ((*it)->bytes >= bytes && (*it)->bytes <= limit) best = it;
    }
    if (best == idle_.end()) return nullptr;
    Block* block = *best;
    idle_.erase(best);
    idle_bytes_ -= block->bytes;
    return block;
  }

  static Block* Map(size_t bytes) {
    // Eight sizes per doubling let batches of similar lengths share blocks.
    const size_t unit = std::bit_floor(bytes) / 8;
    bytes = (bytes + unit - 1) / unit * unit;
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    if (bytes >= kHugePage) madvise(memory, bytes, MADV_HUGEPAGE);
    return new (memory) Block{bytes};
  }

  std::mutex mutex_;          // Guards all members.
  std::vector<Block*> idle_;  // Oldest first.
  size_t idle_bytes_ = 0;
  size_t used_bytes_ = 0;
  size_t recent_peak_ = 0;
  size_t all_time_peak_ = 0;
};

}  // namespace

void* AcquireMemory(size_t bytes) {
  if (bytes > SIZE_MAX / 4) throw std::bad_alloc();
  bytes = (bytes + 2 * sizeof(Block) - 1) / sizeof(Block) * sizeof(Block);
  if (bytes >= kSmallestPooled) return Pool::Instance().Acquire(bytes) + 1;
  void* memory = std::aligned_alloc(alignof(Block), bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return new (memory) Block{bytes} + 1;
}

void ReleaseMemory(void* memory) {
  if (memory == nullptr) return;
  Block* block = static_cast<Block*>(memory) - 1;
  if (block->bytes >= kSmallestPooled) {
    Pool::Instance().Release(block);
  } else {
    std::free(block);
  }
}

size_t TakePeakMemory() { return Pool::Instance().TakePeak(); }

}  // namespace cairn::ops
