// The job returnn_forward.
#include "base/status.h"
#include "proto/params/returnn/returnn_forward.h"
#include "storage/formats/checkpoints/model_dir.h"
#include "storage/formats/text/py_literal.h"
#include "worker/toolkit/returnn/config.h"
#include "worker/toolkit/returnn/jobs.h"
#include "worker/toolkit/returnn/python.h"

namespace cairn::returnn {
namespace {

// The end of the config, which is often a training's with a few lines added. Left as they are,
// `model`, `load_epoch` and `start_epoch` would make RETURNN take other weights than it was given.
absl::StatusOr<std::string> ForwardSettings(const job::Job& job,
                                            const params::ReturnnForward& params) {
  CAIRN_ASSIGN_OR_RETURN(const std::string device, DeviceOf(job, params.device));
  std::string text = absl::StrCat("# Set by cairn.\n", kRequireBackend,
                                  R"(if globals().get("task", "train") == "train":
    task = "forward"
)");
  std::string own =
      absl::StrCat("device=\"", device, R"(", model=None, load_epoch=-1, start_epoch="auto")");
  if (params.model_checkpoint) {
    CAIRN_ASSIGN_OR_RETURN(const fs::path file,
                           formats::LocateCheckpoint(*params.model_checkpoint));
    absl::StrAppend(&own, ", load=", formats::PyStringText(file.native()));
  } else {
    text += R"(if globals().get("load") or globals().get("model"):
    raise SystemExit("the config names weights in `load` or `model`; give them as model_checkpoint")
allow_random_model_init = globals().get("allow_random_model_init", True)
)";
  }
  return absl::StrCat(text, Override(own), "log_verbosity = ", params.log_verbosity, "\n");
}

}  // namespace

absl::Status RunForward(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::ReturnnForward>());
  CAIRN_ASSIGN_OR_RETURN(const std::string settings, ForwardSettings(job, params));
  CAIRN_RETURN_IF_ERROR(Config(params).Write(settings));
  CAIRN_ASSIGN_OR_RETURN(const std::vector<std::string> command, Installation(params).OnConfig());
  CAIRN_RETURN_IF_ERROR(RunCommand(job, command));
  for (const std::string& file : params.output_files) {
    if (std::error_code ignored; fs::exists(file, ignored)) continue;
    return Invalid("output_files: RETURNN wrote no ", file,
                   "; the config's forward_callback must write it into the current folder");
  }
  return absl::OkStatus();
}

}  // namespace cairn::returnn
