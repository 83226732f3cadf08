// What an op's code can use, on the CPU and on CUDA alike. The names are RETURNN's.
#pragma once

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <exception>

#include "op_interface.h"

struct OpFailure : std::exception {
  const char* what() const noexcept override { return message; }
  char message[512];
};

// Ends the op with an error for its caller. Not for use inside a kernel.
[[noreturn, gnu::format(printf, 1, 2)]] inline void op_fail(const char* format, ...) {
  OpFailure failure;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(failure.message, sizeof failure.message, format, arguments);
  va_end(arguments);
  throw failure;
}

#define assert_cmp(a, cmp, b)                                                   \
  do {                                                                          \
    const long long left_ = (a), right_ = (b);                                  \
    if (!(left_ cmp right_))                                                    \
      op_fail("%s %s %s fails for %lld and %lld", #a, #cmp, #b, left_, right_); \
  } while (0)

#define INF_F INFINITY
#define NAN_F NAN
#define ARRAY_LEN(x) (sizeof(x) / sizeof((x)[0]))

#ifdef __CUDACC__

#define CUDA 1
#define DEF_KERNEL __global__
#define DEV_FUNC __device__
#define HOST_FUNC __host__
#define DEF_SHARED(type, name) extern __shared__ type name[]
#define DIM_GRID 128
#define DIM_BLOCK 512

static thread_local cudaStream_t CUDA_CUR_STREAM;
inline void HANDLE_ERROR(cudaError_t error) {
  if (error != cudaSuccess) op_fail("CUDA: %s", cudaGetErrorString(error));
}
#define HANDLE_LAST_ERROR() HANDLE_ERROR(cudaGetLastError())
#define start_dev_kernel2(kernel, blocks, threads, shared_bytes, arguments) \
  (kernel<<<blocks, threads, shared_bytes, CUDA_CUR_STREAM>>> arguments)
#define elem_atomic_add(x, v) atomicAdd(x, v)
#define elem_atomic_min(x, v) atomicMin(x, v)
#define Ndarray_memcpy(to, from, bytes) \
  HANDLE_ERROR(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, CUDA_CUR_STREAM))
#define Ndarray_memset(to, byte, bytes) \
  HANDLE_ERROR(cudaMemsetAsync(to, byte, bytes, CUDA_CUR_STREAM))

inline void* device_malloc(size_t bytes) {
  void* memory = nullptr;
  HANDLE_ERROR(cudaMallocAsync(&memory, bytes, CUDA_CUR_STREAM));
  return memory;
}
inline void device_free(void* memory) { HANDLE_ERROR(cudaFreeAsync(memory, CUDA_CUR_STREAM)); }

#else

// The threads of a kernel run one after another, so it cannot use __syncthreads.
#define CUDA 0
#define DEF_KERNEL static
#define DEV_FUNC
#define HOST_FUNC
#define DEF_SHARED(type, name) type* name = static_cast<type*>(op_shared_memory)
#define DIM_GRID 1
#define DIM_BLOCK 1

struct OpIndex {
  unsigned x, y, z;
};
static thread_local OpIndex threadIdx, blockIdx, blockDim, gridDim;
static thread_local void* op_shared_memory;

inline void* device_malloc(size_t bytes) {
  void* memory = malloc(bytes + 1);
  if (!memory) op_fail("there is no memory for %zu bytes", bytes);
  return memory;
}
inline void device_free(void* memory) { free(memory); }

template <typename Thread>
static void op_launch(unsigned blocks, unsigned threads, size_t shared_bytes, Thread thread) {
  gridDim = {blocks, 1, 1};
  blockDim = {threads, 1, 1};
  op_shared_memory = device_malloc(shared_bytes);
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) thread();
  }
  device_free(op_shared_memory);
}
#define HANDLE_LAST_ERROR() ((void)0)
#define start_dev_kernel2(kernel, blocks, threads, shared_bytes, arguments) \
  op_launch(blocks, threads, shared_bytes, [&] { kernel arguments; })
#define elem_atomic_add(x, v) (*(x) += (v))
#define elem_atomic_min(x, v) (*(x) = (v) < *(x) ? (v) : *(x))
#define Ndarray_memcpy(to, from, bytes) memcpy(to, from, bytes)
#define Ndarray_memset(to, byte, bytes) memset(to, byte, bytes)

#endif

// For a kernel that loops from its global thread index with the stride gridDim.x * blockDim.x.
#define start_dev_kernel(kernel, arguments) \
  start_dev_kernel2(kernel, DIM_GRID, DIM_BLOCK, 0, arguments)

#define Ndarray_DEV_DATA(x) (static_cast<float*>((x)->data))
#define Ndarray_DEV_DATA_int32(x) (static_cast<int32_t*>((x)->data))
#define Ndarray_DEV_DATA_int32_scalar(x) (*Ndarray_DEV_DATA_int32(x))
#define Ndarray_NDIM(x) ((x)->ndim)
#define Ndarray_DIMS(x) ((x)->shape)
#define Ndarray_HOST_DIMS(x) ((x)->shape)
#define Ndarray_dtype_size(x) ((x)->element_size)

inline int64_t Ndarray_STRIDE(const cairn_tensor* x, int axis) {
  int64_t stride = 1;
  for (int later = axis + 1; later < x->ndim; ++later) stride *= x->shape[later];
  return stride;
}
inline int64_t Ndarray_SIZE(const cairn_tensor* x) { return Ndarray_STRIDE(x, -1); }
inline void Ndarray_set_zero(Ndarray* x) {
  Ndarray_memset(x->data, 0, Ndarray_SIZE(x) * x->element_size);
}

#ifdef CAIRN_OP_PRODUCTS
#if CUDA
#include <cublas_v2.h>
#elif defined(CAIRN_OP_BLAS)
#ifdef CAIRN_OP_NUMPY_BLAS
using BlasSize = const int64_t&;
#define sgemm_ scipy_sgemm_64_
#else
using BlasSize = const int&;
#endif
extern "C" void sgemm_(const char*, const char*, BlasSize, BlasSize, BlasSize, const float*,
                       const float*, BlasSize, const float*, BlasSize, const float*, float*,
                       BlasSize, size_t, size_t);
#endif

// BLAS's sgemm, with 'N' or 'T' for each factor. Matrices are column-major.
inline void Ndarray_sgemm(char trans_a, char trans_b, int m, int n, int k, const float* alpha,
                          const float* a, int lda, const float* b, int ldb, const float* beta,
                          float* c, int ldc) {
  if (m == 0 || n == 0) return;
  const bool turn_a = trans_a == 'T' || trans_a == 't';
  const bool turn_b = trans_b == 'T' || trans_b == 't';
  if (k == 0) lda = m, ldb = n;
  // Some BLAS libraries end the process over this.
  if (m < 0 || n < 0 || k < 0 || lda < (turn_a ? k : m) || ldb < (turn_b ? n : k) || ldc < m) {
    op_fail("Ndarray_sgemm has a negative size, or a leading dimension that is too small");
  }
#if CUDA
  static thread_local cublasHandle_t handles[64];
  int device = 0;
  HANDLE_ERROR(cudaGetDevice(&device));
  cublasHandle_t& handle = handles[device];
  cublasStatus_t status = handle ? CUBLAS_STATUS_SUCCESS : cublasCreate(&handle);
  if (!status) status = cublasSetStream(handle, CUDA_CUR_STREAM);
  if (!status) {
    status =
        cublasSgemm(handle, turn_a ? CUBLAS_OP_T : CUBLAS_OP_N, turn_b ? CUBLAS_OP_T : CUBLAS_OP_N,
                    m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
  }
  if (status) op_fail("cuBLAS: %s", cublasGetStatusString(status));
#elif defined(CAIRN_OP_BLAS)
  sgemm_(turn_a ? "T" : "N", turn_b ? "T" : "N", m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, 1,
         1);
#else
  for (int64_t j = 0; j < n; ++j) {
    for (int64_t i = 0; i < m; ++i) {
      float sum = 0;
      for (int64_t l = 0; l < k; ++l)
        sum += a[turn_a ? i * lda + l : l * lda + i] * b[turn_b ? l * ldb + j : j * ldb + l];
      c[j * ldc + i] = *alpha * sum + (*beta == 0 ? 0 : *beta * c[j * ldc + i]);
    }
  }
#endif
}

// c = alpha * a * b + beta * c for row-major matrices, whose sizes are given as they are stored.
inline void affine_raw(const float* a, int a_rows, int a_columns, const float* b, int b_rows,
                       int b_columns, float* c, int c_rows, int c_columns, bool transpose_a = false,
                       bool transpose_b = false, float beta = 1, float alpha = 1) {
  const int depth = transpose_a ? a_rows : a_columns;
  assert_cmp(transpose_b ? b_columns : b_rows, ==, depth);
  assert_cmp(transpose_a ? a_columns : a_rows, ==, c_rows);
  assert_cmp(transpose_b ? b_rows : b_columns, ==, c_columns);
  Ndarray_sgemm(transpose_b ? 'T' : 'N', transpose_a ? 'T' : 'N', c_columns, c_rows, depth, &alpha,
                b, b_columns, a, a_columns, &beta, c, c_columns);
}
#endif

// The rest serves the generated entry point.

struct OpAxis {
  int64_t size;  // Negative if the axis is free, or has the size of that input's axis:
  int input;
  int axis;
};

struct OpTensorInfo {
  const char* name;
  int element_size;
  int ndim;
  const OpAxis* axes;
  int starts_as_input;  // For an output; or -1 for zeros.
  bool on_host;
};

inline Ndarray op_checked(const cairn_tensor& tensor, const OpTensorInfo& info,
                          const cairn_tensor* inputs) {
  if (tensor.ndim != info.ndim)
    op_fail("%s has %d axes but must have %d", info.name, tensor.ndim, info.ndim);
  for (int i = 0; i < info.ndim; ++i) {
    const OpAxis& axis = info.axes[i];
    // An input of the wrong rank is reported in its own turn.
    const bool refers = axis.input >= 0 && axis.axis < inputs[axis.input].ndim;
    const long long wanted = refers ? inputs[axis.input].shape[axis.axis] : axis.size;
    const long long size = tensor.shape[i];
    if (size < 0 || (wanted >= 0 && size != wanted)) {
      op_fail("%s has size %lld on axis %d but must have %lld", info.name, size, i, wanted);
    }
  }
  return {tensor, info.name, info.element_size};
}

template <int kInputs, int kOutputs, typename Body>
static const char* op_run(const OpTensorInfo (&input_info)[kInputs],
                          const OpTensorInfo (&output_info)[kOutputs], Body body,
                          const cairn_tensor* inputs, int n_inputs, const cairn_tensor* outputs,
                          int n_outputs, [[maybe_unused]] void* stream) {
  static thread_local OpFailure error;
  try {
#if CUDA
    CUDA_CUR_STREAM = static_cast<cudaStream_t>(stream);
#endif
    if (n_inputs != kInputs || n_outputs != kOutputs)
      op_fail("it takes %d inputs and %d outputs", kInputs, kOutputs);
    Ndarray arrays[kInputs + kOutputs];
    Ndarray* pointers[kInputs + kOutputs];
    Ndarray** output_pointers[kOutputs];
    for (int i = 0; i < kInputs + kOutputs; ++i) {
      arrays[i] = i < kInputs ? op_checked(inputs[i], input_info[i], inputs)
                              : op_checked(outputs[i - kInputs], output_info[i - kInputs], inputs);
      pointers[i] = &arrays[i];
    }
    for (int i = 0; i < kOutputs; ++i) {
      output_pointers[i] = &pointers[kInputs + i];
      void* data = outputs[i].data;
      const size_t bytes = Ndarray_SIZE(&outputs[i]) * output_info[i].element_size;
      const int source = output_info[i].starts_as_input;
      if (source >= 0) {
        assert_cmp(Ndarray_SIZE(&inputs[source]), ==, Ndarray_SIZE(&outputs[i]));
        if (bytes > 0 && data != inputs[source].data)
          Ndarray_memcpy(data, inputs[source].data, bytes);
        arrays[source].data = data;  // As in RETURNN, the code may write to either name.
      } else if (bytes > 0 && output_info[i].on_host) {
        memset(data, 0, bytes);
      } else if (bytes > 0) {
        Ndarray_memset(data, 0, bytes);
      }
    }
    body(pointers, output_pointers, kInputs, kOutputs);
    HANDLE_LAST_ERROR();
    return nullptr;
  } catch (const std::exception& failure) {
    snprintf(error.message, sizeof error.message, "%s", failure.what());
    return error.message;
  }
}
