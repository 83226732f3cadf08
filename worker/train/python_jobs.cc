#include "worker/train/python_jobs.h"

#include <sys/wait.h>

#include <algorithm>

#include "base/status.h"
#include "storage/files/python.h"
#include "storage/formats/model_dir.h"
#include "worker/job/child.h"
#include "worker/returnn/config.h"
#include "worker/train/jobs.h"
#include "worker/train/train_data.h"

namespace cairn::train {
namespace {

// cairn/export/_job.py reads the one, and writes the other with a `result` or an `error`.
constexpr char kRequest[] = "request.json";
constexpr char kReply[] = "reply.json";

absl::StatusOr<Json> AskPython(const job::Job& job, const Json& request) {
  CAIRN_RETURN_IF_ERROR(WriteFile(kRequest, request.dump()));
  CAIRN_RETURN_IF_ERROR(RemoveAll(kReply));
  std::vector<std::string> command = PythonCommand("cairn.export._job");
  const Json chosen = job.params().value("returnn_python_exe", Json());
  if (!chosen.is_null()) command[0] = chosen;
  CAIRN_ASSIGN_OR_RETURN(const int ending, job::RunChild(job, command));
  if (WIFSIGNALED(ending)) {
    return absl::AbortedError(absl::StrCat("Python was killed by signal ", WTERMSIG(ending)));
  }
  const absl::StatusOr<std::string> text = ReadFile(kReply);
  if (!text.ok()) {
    return Invalid(command[0], " cannot run cairn.export, as the log shows; set ",
                   chosen.is_null() ? "CAIRN_PYTHON" : "returnn_python_exe",
                   " to a Python that has torch, onnx and onnxruntime");
  }
  const Json reply = Json::parse(*text);
  if (reply.contains("error")) return Invalid(reply["error"].get<std::string>());
  return reply.at("result");
}

}  // namespace

absl::Status RunCapture(job::Job& job) {
  const Json& params = job.params();
  CAIRN_ASSIGN_OR_RETURN(const auto data, TrainData::OpenSplits(params));
  const Description& description = *data->description;
  Json request = {{"task", "capture"},
                  {"model", params.at("model")},
                  {"seed", params.at("seed")},
                  {"input_dim", description.input.dim},
                  {"input_classes", description.input.classes},
                  {"outputs", description.OutputNames().size()}};
  const Json chunk = params.at("loss").value("chunk_size", Json());
  int64_t shortest = chunk.is_null() ? INT64_MAX : 1, longest = 1;
  for (const DataSplit* split : {&data->train, &data->dev}) {
    for (const data::Piece& piece : split->pieces) {
      shortest = std::min<int64_t>(shortest, piece.frames);
      longest = std::max<int64_t>(longest, piece.frames);
    }
  }
  request["frames"] = {std::max<int64_t>(shortest, 1), longest};
  return AskPython(job, request).status();
}

absl::StatusOr<Json> ExportInPython(const job::Job& job) {
  Json request = job.params();
  CAIRN_ASSIGN_OR_RETURN(const fs::path checkpoint,
                         formats::LocateCheckpoint(request.at("checkpoint").get<std::string>()));
  request["checkpoint"] = checkpoint.native();
  request["task"] = request.at("model").is_null() ? "export_returnn" : "export_module";
  if (request["model"].is_null()) {
    const char* device = job.gpus() > 0 ? "gpu" : "cpu";
    if (!request.at("device").is_null() && request["device"] != device) {
      return Invalid("device is ", request["device"].get<std::string>(), ", but needs.gpu is ",
                     job.gpus());
    }
    request["device"] = device;
    CAIRN_RETURN_IF_ERROR(returnn::WriteConfig(request, ""));
  }
  return AskPython(job, request);
}

}  // namespace cairn::train
