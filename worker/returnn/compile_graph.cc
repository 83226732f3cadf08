// The job compile_tf_graph.
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "worker/returnn/config.h"
#include "worker/returnn/jobs.h"
#include "worker/returnn/python.h"

namespace cairn::returnn {

absl::Status RunCompileGraph(job::Job& job) {
  const job::Json& params = job.params();
  CAIRN_ASSIGN_OR_RETURN(const std::string script, ReturnnScript(job, "tools/compile_tf_graph.py"));
  CAIRN_RETURN_IF_ERROR(WriteConfig(params, ""));
  std::vector<std::string> arguments = {
      script, kConfigName, "--output_file=graph." + params.at("output_format").get<std::string>(),
      "--output_file_model_params_list=model_params", "--output_file_state_vars_list=state_vars"};
  const auto pass = [&](const char* option, const job::Json& value) {
    if (value.is_null()) return;
    arguments.push_back(absl::StrCat("--", option, "=",
                                     value.is_string() ? value.get<std::string>() : value.dump()));
  };
  for (const char* name : {"train", "eval", "search", "epoch", "device", "summaries_tensor_name",
                           "rec_step_by_step"}) {
    pass(name, params.at(name));
  }
  pass("verbosity", params.at(params.at("verbosity").is_null() ? "log_verbosity" : "verbosity"));
  if (params.at("rec_json_info")) pass("rec_step_by_step_output_file", "rec.info");
  CAIRN_RETURN_IF_ERROR(RunPython(job, arguments));
  for (const char* list : {"model_params", "state_vars"}) {
    CAIRN_ASSIGN_OR_RETURN(const std::string text, ReadFile(list));
    const std::vector<std::string> names = absl::StrSplit(text, '\n', absl::SkipEmpty());
    CAIRN_RETURN_IF_ERROR(job.ReportValue(list, names));
  }
  return absl::OkStatus();
}

}  // namespace cairn::returnn
