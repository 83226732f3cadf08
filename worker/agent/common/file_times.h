// A file's times as single numbers, which can be compared.
#pragma once

#include <cstdint>
#include <ctime>

namespace cairn::worker {

inline int64_t InNanoseconds(const timespec& time) {
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

}  // namespace cairn::worker
