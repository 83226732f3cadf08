/* The C interface of a compiled op. */
#ifndef CAIRN_OP_INTERFACE_H_
#define CAIRN_OP_INTERFACE_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Dense and row-major, with the element type that the description gives. */
typedef struct {
  void* data;
  const int64_t* shape;
  int32_t ndim;
} cairn_tensor;

/* The version of this interface: 1. */
int32_t cairn_op_version(void);

/* JSON with the op's name, in_info and out_info. */
const char* cairn_op_description(void);

/* Runs the op on outputs that the caller has allocated. `stream` is a cudaStream_t, or null on the
   CPU. Returns null, or an error message that is valid until this thread's next call. */
const char* cairn_op_run(const cairn_tensor* inputs, int32_t n_inputs, const cairn_tensor* outputs,
                         int32_t n_outputs, void* stream);

#ifdef __cplusplus
}

/* A tensor as an op's code sees it. */
struct Ndarray : cairn_tensor {
  const char* name;
  int32_t element_size;
};

/* The whole code of a built-in op. `results` names the forward outputs in the operator's order. */
void cairn_run_builtin(const char* op, const char* results, bool backward, Ndarray** inputs,
                       int n_inputs, Ndarray*** outputs, int n_outputs);
#endif

#endif
