// Kernels that are written once for the CPU and CUDA are templates over a Device, which has:
//
//   ForRows(rows, cycles_per_row, f)   calls f(row, team) for each row, in parallel
//   Scratch<T>(count)                  uninitialised memory
//   Prepare(b)                         readies a right-hand factor that is used many times
//   Multiply(a, b, c, accumulate)      with b prepared or not
//   SumTransducerPaths(paths)          see transducer_paths.h
//
// A team is one thread on the CPU and one warp on a GPU. Its members share a row's columns with
// `for (j = team.rank(); j < n; j += team.size())`, and all of them call team.Sum() together,
// as they do team.SoftmaxOf() and team.WriteSoftmax(), the functions of softmax.h.
// Team::Fail("text") reports bad input: the CPU throws, and a GPU fails an assertion, which stops
// all later work on it, as in PyTorch's own kernels.
#pragma once

#include <cmath>
#include <cstdint>

#include "ops/kernels/matrix_view.h"

#ifdef __CUDACC__
#define CAIRN_PORTABLE __device__
#else
#define CAIRN_PORTABLE
#endif

namespace cairn::ops {

CAIRN_PORTABLE inline float Logistic(float x) { return 1 / (1 + expf(-x)); }

template <typename Device>
void FillZero(Device& device, float* data, int64_t count) {
  constexpr int64_t kRun = 1024;
  if (!data) return;
  device.ForRows((count + kRun - 1) / kRun, kRun / 4,
                 [=] CAIRN_PORTABLE(int64_t run, typename Device::Team team) {
                   const int64_t end = count < (run + 1) * kRun ? count : (run + 1) * kRun;
                   for (int64_t i = run * kRun + team.rank(); i < end; i += team.size())
                     data[i] = 0;
                 });
}

template <typename Device>
Matrix NewMatrix(Device& device, int64_t rows, int64_t columns) {
  return {device.template Scratch<float>(rows * columns), rows, columns};
}

}  // namespace cairn::ops
