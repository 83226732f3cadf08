#include "worker/toolkit/train/user_code/ask_python.h"

#include <sys/wait.h>

#include "base/environment.h"
#include "base/status.h"
#include "storage/files/python.h"
#include "worker/toolkit/job/child.h"

namespace cairn::train {
namespace {

using job::Json;

// cairn/export/_job reads the one, and writes the other with a `result` or an `error`.
constexpr char kRequest[] = "request.json";
constexpr char kReply[] = "reply.json";

}  // namespace

absl::StatusOr<Json> AskPython(const job::Job& job, const Json& request,
                               const std::optional<std::string>& returnn_python) {
  CAIRN_RETURN_IF_ERROR(WriteFile(kRequest, request.dump()));
  CAIRN_RETURN_IF_ERROR(RemoveAll(kReply));
  std::vector<std::string> command = PythonCommand("cairn.export._job");
  if (returnn_python) command[0] = *returnn_python;
  CAIRN_ASSIGN_OR_RETURN(const int ending, job::RunChild(job, command));
  if (WIFSIGNALED(ending)) {
    return absl::AbortedError(absl::StrCat("Python was killed by signal ", WTERMSIG(ending)));
  }
  const absl::StatusOr<std::string> text = ReadFile(kReply);
  if (!text.ok() && !EnvironmentVariable("CAIRN_RUNS_IN").empty()) {
    return Invalid(command[0], " cannot run cairn.export, as the log shows; the job's environment ",
                   "needs torch, onnx and onnxruntime");
  }
  if (!text.ok()) {
    return Invalid(command[0], " cannot run cairn.export, as the log shows; set ",
                   returnn_python ? "returnn_python_exe" : "CAIRN_PYTHON",
                   " to a Python that has torch, onnx and onnxruntime");
  }
  const Json reply = Json::parse(*text);
  if (reply.contains("error")) return Invalid(reply["error"].get<std::string>());
  return reply.at("result");
}

}  // namespace cairn::train
