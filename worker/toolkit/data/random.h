// Random numbers that depend on their keys alone. Training draws from a fresh generator for each
// purpose, epoch and sequence, so that it can resume anywhere with no generator state to save.
// The standard library's distributions would differ between compilers.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <utility>
#include <vector>

namespace cairn::data {

enum class Purpose : int64_t { kWeights, kOrder, kBatchOrder, kMasks, kDropout, kSpeed };

// SplitMix64.
class Random {
 public:
  Random(Purpose purpose, std::initializer_list<int64_t> keys)
      : state_(static_cast<uint64_t>(purpose)) {
    for (const int64_t key : keys) state_ = Next() ^ key;
  }

  uint64_t Next() {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }

  // From 0 to `most`, both included.
  int64_t UpTo(int64_t most) { return Next() % (static_cast<uint64_t>(most) + 1); }

  template <typename Item>
  void Shuffle(std::vector<Item>& items) {
    for (int64_t i = std::ssize(items) - 1; i > 0; --i) std::swap(items[i], items[UpTo(i)]);
  }

 private:
  uint64_t state_;
};

}  // namespace cairn::data
