// The job compile_native_op, where it builds RETURNN's own op for TensorFlow.
#include <cstdlib>

#include "absl/strings/str_split.h"
#include "base/status.h"
#include "worker/returnn/jobs.h"
#include "worker/returnn/python.h"

namespace cairn::returnn {

absl::StatusOr<std::vector<std::string>> CompileTensorFlowOp(const job::Job& job) {
  constexpr char kList[] = "libraries";
  const job::Json& params = job.params();
  CAIRN_ASSIGN_OR_RETURN(const std::string script,
                         ReturnnScript(job, "tools/compile_native_op.py"));
  std::vector<std::string> arguments = {
      script, "--native_op=" + params.at("native_op").get<std::string>(),
      absl::StrCat("--output_file=", kList),
      params.at("search_numpy_blas") ? "--search_for_numpy_blas" : "--no_search_for_numpy_blas"};
  if (!params.at("blas_lib").is_null()) {
    arguments.push_back("--blas_lib=" + params.at("blas_lib").get<std::string>());
  }
  // The store is this job's cache.
  setenv("RETURNN_CACHE_DIR", fs::absolute("sources").c_str(), /*replace=*/1);
  // Left alone, RETURNN compiles for CUDA wherever it finds nvcc and CUDA_VISIBLE_DEVICES allows.
  const bool cuda = params.at("cuda");
  setenv("DISABLE_CUDA", cuda ? "0" : "1", /*replace=*/1);
  if (cuda) unsetenv("CUDA_VISIBLE_DEVICES");
  CAIRN_RETURN_IF_ERROR(MakeFolders("sources"));
  CAIRN_RETURN_IF_ERROR(RunPython(job, arguments));
  CAIRN_ASSIGN_OR_RETURN(const std::string list, ReadFile(kList));
  std::vector<std::string> libraries = absl::StrSplit(list, '\n', absl::SkipEmpty());
  if (libraries.empty()) return absl::UnknownError("RETURNN compiled nothing; see the log");
  if (cuda && ReadFile(libraries[0]).value_or("").find(".nv_fatbin") == std::string::npos) {
    return Invalid("cuda: RETURNN compiled the op for the CPU alone; put nvcc on PATH");
  }
  return libraries;
}

}  // namespace cairn::returnn
