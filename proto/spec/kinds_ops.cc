// Compiling an op into shared libraries.
#include "base/status.h"
#include "proto/spec/kinds.h"

namespace cairn::spec {
namespace {

absl::Status CheckOneSource(const Json& params) {
  if (params.at("native_op").is_null() != params.at("description").is_null())
    return absl::OkStatus();
  return Invalid("native_op: give either a built-in op's name here, or a file as description");
}

}  // namespace

std::vector<Kind> OpKinds() {
  return {{
      .name = "compile_native_op",
      .help = "Compile an op and its gradient into shared libraries with a C interface",
      .program = "cairn-task",
      .params =
          {
              Choice("native_op", "A built-in op",
                     {"NativeLstm2", "LstmGenericBase", "LstmLowMem", "FastBaumWelchOp",
                      "FastViterbiOp", "EditDistanceOp", "OptimalCompletionEditDistanceOp"})
                  .Optional(),
              Path("description", "Instead, a YAML or JSON file that describes your own")
                  .Optional(),
              Bool("cuda", "Compile the described op for GPUs, with nvcc").Default(false),
              Bool("search_numpy_blas",
                   "Prefer the BLAS of the conda environment, which NumPy uses")
                  .Default(true),
              String("blas_lib", "The BLAS library for the op's products, instead of a search")
                  .Optional(),
          },
      .outputs =
          {
              FileOutput("op", "op.so", "The forward op"),
              FileOutput("grad_op", "grad_op.so",
                         "Its gradient; if it has none, a library that says so when run"),
          },
      .check = CheckOneSource,
  }};
}

}  // namespace cairn::spec
