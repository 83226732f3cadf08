// The kind that compiles an op into shared libraries.
#include "base/status.h"
#include "base/text.h"
#include "proto/spec/kinds/families.h"

namespace cairn::spec {
namespace {

absl::Status CheckOp(const Json& params) {
  const Json& name = params.at("native_op");
  if (name.is_null() == params.at("description").is_null()) {
    return Invalid("native_op: give either a built-in op's name here, or a file as description");
  }
  if (!params.at("returnn_root").is_null()) {
    if (!name.is_null()) return absl::OkStatus();
    return Invalid("returnn_root: RETURNN takes a native_op, not a description");
  }
  if (params.at("cuda") == true && !params.at("blas_lib").is_null()) {
    return Invalid("blas_lib: an op for CUDA uses cuBLAS; leave it out");
  }
  if (!params.at("returnn_python_exe").is_null()) {
    return Invalid("returnn_python_exe: is used only with returnn_root");
  }
  const std::vector<std::string> built_in = {"NativeLstm2",
                                             "LstmGenericBase",
                                             "LstmLowMem",
                                             "FastBaumWelchOp",
                                             "FastViterbiOp",
                                             "EditDistanceOp",
                                             "OptimalCompletionEditDistanceOp"};
  if (!name.is_string() || std::ranges::count(built_in, name.get<std::string>()) > 0) {
    return absl::OkStatus();
  }
  return Invalid("native_op: there is no built-in op ", name.dump(), "; ",
                 Suggest(name.get<std::string>(), built_in));
}

Kind CompileNativeOpKind() {
  return {
      .name = "compile_native_op",
      .help = "Compile an op and its gradient into shared libraries with a C interface",
      .program = "cairn-task",
      .params =
          {
              String("native_op", "A built-in op, such as NativeLstm2").Optional(),
              Path("description", "Instead, a YAML or JSON file that describes your own")
                  .Optional(),
              Bool("cuda", "Compile the described op, or RETURNN's, for GPUs with nvcc")
                  .Default(false),
              Bool("search_numpy_blas",
                   "Prefer the BLAS of the conda environment, which NumPy uses")
                  .Default(true),
              String("blas_lib", "The BLAS library for the op's products, instead of a search")
                  .Optional(),
              Path("returnn_root",
                   "RETURNN's sources, to build its TensorFlow op of that name instead")
                  .Optional(),
              String("returnn_python_exe",
                     "With those, a Python that has TensorFlow; by default python3")
                  .Optional(),
          },
      .outputs =
          {
              FileOutput("op", "op.so", "The forward op"),
              FileOutput("grad_op", "grad_op.so",
                         "Its gradient; if it has none, a library that says so when run"),
          },
      .environment_use = EnvironmentUse::kAlways,
      .check = CheckOp,
  };
}

}  // namespace

std::vector<Kind> OpKinds() { return {CompileNativeOpKind()}; }

}  // namespace cairn::spec
