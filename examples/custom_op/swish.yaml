# y = x * sigmoid(beta * x), with one beta for each feature. The same code runs on the CPU and CUDA.
name: Swish
in_info:
  - {name: x, shape: [null, null]}
  - {name: beta, shape: [[0, 1]]} # As long as axis 1 of input 0.
out_info:
  - {name: y, shape: [[0, 0], [0, 1]]}
grad_input_map: [0, 1, 3] # x, beta and the gradient of y; y itself is not needed.

c_extra_support_code: |
  DEV_FUNC float gate(float x, float beta) { return 1 / (1 + expf(-beta * x)); }

  DEF_KERNEL void swish(int64_t size, int64_t features, const float* x, const float* beta, float* y) {
    for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < size; i += gridDim.x * blockDim.x) {
      y[i] = x[i] * gate(x[i], beta[i % features]);
    }
  }

  DEF_KERNEL void swish_gradient(int64_t size, int64_t features, const float* x, const float* beta,
                                 const float* dy, float* dx, float* dbeta) {
    for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < size; i += gridDim.x * blockDim.x) {
      const float g = gate(x[i], beta[i % features]);
      dx[i] = dy[i] * (g + beta[i % features] * x[i] * g * (1 - g));
      elem_atomic_add(&dbeta[i % features], dy[i] * x[i] * x[i] * g * (1 - g));
    }
  }

c_fw_code: |
  start_dev_kernel(swish, (Ndarray_SIZE(inputs[0]), Ndarray_SIZE(inputs[1]), Ndarray_DEV_DATA(inputs[0]),
                           Ndarray_DEV_DATA(inputs[1]), Ndarray_DEV_DATA(*outputs[0])));

c_bw_code: |
  start_dev_kernel(swish_gradient, (Ndarray_SIZE(inputs[0]), Ndarray_SIZE(inputs[1]),
                                    Ndarray_DEV_DATA(inputs[0]), Ndarray_DEV_DATA(inputs[1]),
                                    Ndarray_DEV_DATA(inputs[2]), Ndarray_DEV_DATA(*outputs[0]),
                                    Ndarray_DEV_DATA(*outputs[1])));
