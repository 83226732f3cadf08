// The CPU's side of ForRows in portable.h.
#pragma once

#include <cstdint>
#include <stdexcept>

#include "ops/kernels/parallel.h"
#include "ops/kernels/softmax.h"

namespace cairn::ops {

struct CpuLoops {
  struct Team {
    static constexpr int64_t rank() { return 0; }
    static constexpr int64_t size() { return 1; }
    template <typename T>
    static T Sum(T value) {
      return value;
    }
    static constexpr auto SoftmaxOf = ops::SoftmaxOf;
    static constexpr auto WriteSoftmax = ops::WriteSoftmax;
    static void Fail(const char* message) { throw std::invalid_argument(message); }
  };

  template <typename Body>
  void ForRows(int64_t rows, int64_t cycles_per_row, Body body) {
    ParallelRanges(rows, cycles_per_row, [&](int64_t begin, int64_t end) {
      const Body local = body;  // Stores cannot alias a copy, so its captures stay in registers.
      for (int64_t row = begin; row < end; ++row) local(row, Team());
    });
  }
};

}  // namespace cairn::ops
