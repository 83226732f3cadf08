// The job compile_tf_graph.
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "proto/params/returnn/compile_tf_graph.h"
#include "worker/toolkit/returnn/config.h"
#include "worker/toolkit/returnn/jobs.h"
#include "worker/toolkit/returnn/python.h"

namespace cairn::returnn {

absl::Status RunCompileGraph(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::CompileTfGraph>());
  CAIRN_ASSIGN_OR_RETURN(std::vector<std::string> command,
                         Installation(params).Script("tools/compile_tf_graph.py"));
  CAIRN_RETURN_IF_ERROR(Config(params).Write(""));
  command.emplace_back(kConfigName);
  const auto pass = [&](const char* option, const absl::AlphaNum& value) {
    command.push_back(absl::StrCat("--", option, "=", value));
  };
  pass("output_file", absl::StrCat("graph.", NameOf(params.output_format)));
  pass("output_file_model_params_list", "model_params");
  pass("output_file_state_vars_list", "state_vars");
  pass("train", params.train);
  pass("eval", params.eval);
  pass("search", params.search);
  if (params.epoch) pass("epoch", *params.epoch);
  if (params.device) pass("device", NameOf(*params.device));
  if (params.summaries_tensor_name) pass("summaries_tensor_name", *params.summaries_tensor_name);
  if (params.rec_step_by_step) pass("rec_step_by_step", *params.rec_step_by_step);
  pass("verbosity", params.verbosity.value_or(params.log_verbosity));
  if (params.rec_json_info) pass("rec_step_by_step_output_file", "rec.info");
  CAIRN_RETURN_IF_ERROR(RunCommand(job, command));
  for (const char* list : {"model_params", "state_vars"}) {
    CAIRN_ASSIGN_OR_RETURN(const std::string text, ReadFile(list));
    const std::vector<std::string> names = absl::StrSplit(text, '\n', absl::SkipEmpty());
    CAIRN_RETURN_IF_ERROR(job.ReportValue(list, names));
  }
  return absl::OkStatus();
}

}  // namespace cairn::returnn
