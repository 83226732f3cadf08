// The `compile_native_op` job. It builds an operator with cairn's op maker, or with RETURNN's.
#include "proto/params/ops/compile_native_op.h"

#include <cstdlib>
#include <iostream>
#include <string>

#include "base/status.h"
#include "ops/maker/build.h"
#include "worker/toolkit/returnn/jobs.h"
#include "worker/toolkit/tasks/tasks.h"

namespace cairn::tasks {
namespace {

using job::Json;
using maker::Description;

absl::StatusOr<Description> ReadDescription(const params::CompileNativeOp& params) {
  if (!params.description) return Description::Builtin(params.native_op.value());
  const std::string& path = *params.description;
  CAIRN_ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  absl::StatusOr<Description> description = Description::FromYaml(text);
  CAIRN_RETURN_IF_ERROR(WithContext(description.status(), path));
  return description;
}

// A job's outputs are fixed before it runs, so an op without a gradient needs a second library too.
// This describes one that only fails with a message.
absl::StatusOr<Description> Refusal(const std::string& name) {
  const Json scalar = Json::array({Json{{"ndim", 0}}});
  return Description::FromJson({{"name", "GradOf" + name},
                                {"in_info", scalar},
                                {"out_info", scalar},
                                {"c_fw_code", "op_fail(\"" + name + " has no gradient\");"}});
}

absl::Status BuildAs(const Description& description, const maker::BuildOptions& options,
                     const fs::path& output) {
  CAIRN_ASSIGN_OR_RETURN(const maker::Built built, maker::Build(description, options));
  std::cout << built.log << std::flush;
  return Copy(built.library, output);
}

absl::Status BuildWithReturnn(const job::Job& job, const params::CompileNativeOp& params) {
  CAIRN_ASSIGN_OR_RETURN(const auto libraries, returnn::CompileTensorFlowOp(job, params));
  CAIRN_RETURN_IF_ERROR(Copy(libraries[0], "op.so"));
  if (libraries.size() > 1) return Copy(libraries[1], "grad_op.so");
  CAIRN_ASSIGN_OR_RETURN(const Description refusal, Refusal(params.native_op.value()));
  return BuildAs(refusal, {.cache = "sources"}, "grad_op.so");
}

}  // namespace

absl::Status RunCompileNativeOp(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::CompileNativeOp>());
  if (params.returnn_root) return BuildWithReturnn(job, params);
  CAIRN_ASSIGN_OR_RETURN(const Description forward, ReadDescription(params));
  CAIRN_ASSIGN_OR_RETURN(const Description gradient,
                         forward.has_gradient() ? forward.Gradient() : Refusal(forward.name()));
  // The store is this job's cache. The sources stay beside the outputs, for a debugger.
  maker::BuildOptions options{.cache = "sources", .cuda = params.cuda};
  if (params.blas_lib) options.blas.named = *params.blas_lib;
  if (const char* prefix = std::getenv("CONDA_PREFIX"); prefix && params.search_numpy_blas) {
    options.blas.candidates = {fs::path(prefix) / "lib" / "libblas.so.3"};
  }
  CAIRN_RETURN_IF_ERROR(BuildAs(forward, options, "op.so"));
  return BuildAs(gradient, options, "grad_op.so");
}

}  // namespace cairn::tasks
