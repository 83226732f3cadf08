// The job compile_native_op, where it builds RETURNN's own op for TensorFlow.
#include <cstdlib>

#include "absl/strings/str_split.h"
#include "base/status.h"
#include "worker/toolkit/returnn/jobs.h"
#include "worker/toolkit/returnn/python.h"

namespace cairn::returnn {

absl::StatusOr<std::vector<std::string>> CompileTensorFlowOp(
    const job::Job& job, const params::CompileNativeOp& params) {
  constexpr char kList[] = "libraries";
  CAIRN_ASSIGN_OR_RETURN(std::vector<std::string> command,
                         Installation(params).Script("tools/compile_native_op.py"));
  command.insert(
      command.end(),
      {"--native_op=" + params.native_op.value(), absl::StrCat("--output_file=", kList),
       params.search_numpy_blas ? "--search_for_numpy_blas" : "--no_search_for_numpy_blas"});
  if (params.blas_lib) command.push_back("--blas_lib=" + *params.blas_lib);
  // The store is this job's cache.
  setenv("RETURNN_CACHE_DIR", fs::absolute("sources").c_str(), /*replace=*/1);
  // Left alone, RETURNN compiles for CUDA wherever it finds nvcc and CUDA_VISIBLE_DEVICES allows.
  setenv("DISABLE_CUDA", params.cuda ? "0" : "1", /*replace=*/1);
  if (params.cuda) unsetenv("CUDA_VISIBLE_DEVICES");
  CAIRN_RETURN_IF_ERROR(MakeFolders("sources"));
  CAIRN_RETURN_IF_ERROR(RunCommand(job, command));
  CAIRN_ASSIGN_OR_RETURN(const std::string list, ReadFile(kList));
  std::vector<std::string> libraries = absl::StrSplit(list, '\n', absl::SkipEmpty());
  if (libraries.empty()) return absl::UnknownError("RETURNN compiled nothing; see the log");
  if (params.cuda && ReadFile(libraries[0]).value_or("").find(".nv_fatbin") == std::string::npos) {
    return Invalid("cuda: RETURNN compiled the op for the CPU alone; put nvcc on PATH");
  }
  return libraries;
}

}  // namespace cairn::returnn
