// Stands in for cuBLAS, and refuses the leading dimensions that it refuses.
#pragma once

#include <algorithm>
#include <cstdint>

#include "tests/unit/ops/emulator/settings.h"

using cublasHandle_t = struct EmulatedBlas*;
enum cublasStatus_t { CUBLAS_STATUS_SUCCESS, CUBLAS_STATUS_INVALID_VALUE };
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T };

inline const char* cublasGetStatusString(cublasStatus_t) { return "invalid value"; }

inline cublasStatus_t cublasSgemm_64(cublasHandle_t, cublasOperation_t op_a, cublasOperation_t op_b,
                                     int64_t m, int64_t n, int64_t k, const float* alpha,
                                     const float* a, int64_t lda, const float* b, int64_t ldb,
                                     const float* beta, float* c, int64_t ldc) {
  const bool plain_a = op_a == CUBLAS_OP_N;
  const bool plain_b = op_b == CUBLAS_OP_N;
  if (lda < std::max<int64_t>(1, plain_a ? m : k) || ldb < std::max<int64_t>(1, plain_b ? k : n) ||
      ldc < std::max<int64_t>(1, m)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const auto& settings = cairn::emulator::CurrentSettings();
  settings.queue([=, factor = *alpha * settings.product_factor, kept = *beta] {
    for (int64_t j = 0; j < n; ++j) {
      for (int64_t i = 0; i < m; ++i) {
        float sum = 0;
        for (int64_t l = 0; l < k; ++l)
          sum += a[plain_a ? l * lda + i : i * lda + l] * b[plain_b ? j * ldb + l : l * ldb + j];
        c[j * ldc + i] = factor * sum + (kept == 0 ? 0 : kept * c[j * ldc + i]);
      }
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}
