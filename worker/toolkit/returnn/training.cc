// The jobs returnn_training and returnn_training_from_file.
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "proto/params/returnn/returnn_training.h"
#include "proto/params/returnn/returnn_training_from_file.h"
#include "storage/formats/checkpoints/model_dir.h"
#include "storage/formats/epochs/wanted_epochs.h"
#include "storage/formats/text/py_literal.h"
#include "worker/toolkit/job/late_epochs.h"
#include "worker/toolkit/returnn/config.h"
#include "worker/toolkit/returnn/jobs.h"
#include "worker/toolkit/returnn/mpi.h"
#include "worker/toolkit/returnn/python.h"
#include "worker/toolkit/returnn/watcher.h"

namespace cairn::returnn {
namespace {

using job::Json;

bool UsesMpi(const params::ReturnnTraining& params) {
  if (NumberInEnvironment("WORLD_SIZE", 1) == 1) return false;
  if (const auto launcher = params.distributed_launch_cmd) {
    return launcher == params::ReturnnTraining::DistributedLaunchCmd::kMpirun;
  }
  Settings settings = params.post_config;
  settings.insert(params.config.begin(), params.config.end());
  const auto is_set = [&](const char* key) {
    return PythonValue(settings[key]).value_or("") == "True";
  };
  return is_set("use_horovod") || is_set("use_tensorflow") ||
         settings["backend"].find("tensorflow") != std::string::npos;
}

// Python that makes RETURNN's clean-up keep the epochs that other jobs want. Setting a list of
// epochs would replace RETURNN's default list, so where the config has no list to add to, clean-up
// is turned off instead.
std::string SpareWanted(const formats::WantedEpochs& wanted) {
  if (wanted == formats::WantedEpochs()) return "";
  if (wanted.all) return "cleanup_old_models = False\n";
  return absl::StrCat("_wanted, _best = ", Json(wanted.epochs).dump(), ", ", wanted.best, R"(
if globals().get("cleanup_old_models"):
    _cleanup = {} if cleanup_old_models is True else dict(cleanup_old_models)
    _cleanup["keep_best_n"] = max(_cleanup.get("keep_best_n", 4), _best)
    if "keep" in _cleanup:
        _cleanup["keep"] = [*_cleanup["keep"], *_wanted]
    cleanup_old_models = _cleanup if "keep" in _cleanup or not _wanted else False
)");
}

// The end of the config. Its checks are Python, since the parts before it may set anything.
absl::StatusOr<std::string> JobSettings(const job::Job& job, const params::ReturnnTraining& params,
                                        const formats::WantedEpochs& wanted) {
  CAIRN_ASSIGN_OR_RETURN(const std::string device, DeviceOf(job, params.device));
  int64_t save_interval = params.save_interval;
  for (const int64_t epoch : wanted.epochs) {
    if (epoch < params.num_epochs) save_interval = std::gcd(save_interval, epoch);
  }
  std::string text = absl::StrCat(
      R"(# Set by cairn.
task = globals().get("task", "train")
target = globals().get("target", "classes")
)",
      kRequireBackend, R"(model = "models/epoch"
learning_rate_file = "learning_rates"
)",
      Override(absl::StrCat("device=\"", device, "\", num_epochs=", params.num_epochs,
                            ", save_interval=", save_interval)),
      "log_verbosity = ", params.log_verbosity, "\n");
  if (UsesMpi(params)) {
    text += R"(if "use_horovod" not in globals():
    use_horovod = globals().get("backend") != "torch"
    if not use_horovod and globals().get("torch_distributed") is None:
        raise SystemExit("several ranks of torch need torch_distributed in the config")
)";
  } else if (NumberInEnvironment("WORLD_SIZE", 1) > 1) {
    text += R"(if globals().get("torch_distributed") is None:
    raise SystemExit("several ranks need torch_distributed in the config; for Horovod, set distributed_launch_cmd: mpirun")
)";
  }
  if (params.keep_epochs) {
    absl::StrAppend(&text, R"(cleanup_old_models = globals().get("cleanup_old_models", True)
cleanup_old_models = {} if cleanup_old_models is True else cleanup_old_models
if not isinstance(cleanup_old_models, dict) or "keep" in cleanup_old_models:
    raise SystemExit("with keep_epochs, cleanup_old_models must be True or a dict without 'keep'")
cleanup_old_models["keep"] = )",
                    Json(*params.keep_epochs).dump(), "\n");
  }
  return text + SpareWanted(wanted);
}

absl::Status Train(job::Job& job, const Installation& installation, bool uses_mpi, Watcher& watcher,
                   const std::vector<std::string>& options) {
  CAIRN_ASSIGN_OR_RETURN(std::vector<std::string> command, installation.OnConfig());
  command.insert(command.end(), options.begin(), options.end());
  const bool leads = NumberInEnvironment("RANK", 0) == 0;
  if (uses_mpi && leads) {
    CAIRN_ASSIGN_OR_RETURN(const std::vector<std::string> mpirun, PrepareMpirun());
    command.insert(command.begin(), mpirun.begin(), mpirun.end());
  } else if (uses_mpi) {
    CAIRN_ASSIGN_OR_RETURN(command, AwaitMpiDaemon());
  }
  // Only the first rank writes files.
  if (!leads) return command.empty() ? absl::OkStatus() : RunCommand(job, command);
  CAIRN_RETURN_IF_ERROR(RunCommand(job, command, [&] { return watcher.PollPatiently(); }));
  CAIRN_RETURN_IF_ERROR(watcher.Finish());
  CAIRN_ASSIGN_OR_RETURN(const auto saved, formats::SavedEpochs(kModels));
  if (std::error_code ignored; saved.empty() || !fs::exists(kScores, ignored)) {
    return Invalid(
        "RETURNN wrote no ", saved.empty() ? "checkpoint" : "learning_rates",
        "; the config's task must be \"train\"",
        options.empty()
            ? ""
            : ", its model ext_model, and its learning_rate_file ext_learning_rate_file");
  }
  // TensorFlow's list of absolute paths, which stop being true when the folder moves.
  return RemoveAll(fs::path(kModels) / "checkpoint");
}

// Only for showing progress: 0 unless the parameters or a plain line of the config state it.
int64_t StatedEpochs(const Settings& parameters, std::string_view config) {
  for (const char* key : {"num_epochs", "ext_num_epochs"}) {
    if (parameters.contains(key)) return ParseInteger(parameters.at(key)).value_or(0);
  }
  int64_t epochs = 0;
  for (const std::string_view line : absl::StrSplit(config, '\n')) {
    const std::pair<std::string_view, std::string_view> sides = absl::StrSplit(line, '=');
    if (absl::StripTrailingAsciiWhitespace(sides.first) != "num_epochs") continue;
    epochs = formats::ParsePyLiteral(sides.second).value_or(formats::PyValue()).integer;
  }
  return epochs;
}

}  // namespace

absl::Status RunTraining(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::ReturnnTraining>());
  const formats::WantedEpochs wanted = formats::ReadOwnWantedEpochs();
  CAIRN_ASSIGN_OR_RETURN(const std::string settings, JobSettings(job, params, wanted));
  CAIRN_RETURN_IF_ERROR(Config(params).Write(settings));
  job::WarnOfLateEpochs(params.keep_epochs, params.num_epochs);
  std::optional<std::set<int64_t>> keep_epochs;
  if (params.keep_epochs)
    keep_epochs.emplace(params.keep_epochs->begin(), params.keep_epochs->end());
  Watcher watcher(job, params.num_epochs, keep_epochs, wanted);
  CAIRN_ASSIGN_OR_RETURN(const int64_t trained, watcher.Restore());
  if (trained <= params.num_epochs) {
    return Train(job, Installation(params), UsesMpi(params), watcher, {});
  }
  return NumberInEnvironment("RANK", 0) == 0 ? watcher.Shorten() : absl::OkStatus();
}

absl::Status RunTrainingFromFile(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::ReturnnTrainingFromFile>());
  const fs::path file = params.returnn_config_file;
  CAIRN_ASSIGN_OR_RETURN(std::string config, ReadFile(file));
  // RETURNN takes a config for Python by that ending, which the copy lacks, or by this line.
  if (file.extension() == ".py" && !config.starts_with("#!")) config.insert(0, "#!rnn.py\n");
  CAIRN_RETURN_IF_ERROR(WriteFileAtomically(kConfigName, config));
  Settings parameters = params.parameter_dict;
  parameters["ext_model"] = absl::StrCat(kModels, "/epoch");
  parameters["ext_learning_rate_file"] = kScores;
  // Left to the config, a job that was given a GPU could quietly train on the CPU.
  if (job.gpus() > 0) parameters.emplace("device", "gpu");
  std::vector<std::string> options;
  for (const auto& [key, value] : parameters) {
    // RETURNN would take a leading minus for an option, and drops the plus again.
    const std::string word = value == "true" || value == "false" ? *PythonValue(value)
                             : value.starts_with('-')            ? "+" + value
                                                                 : value;
    options.insert(options.end(), {"++" + key, word});
  }
  Watcher watcher(job, StatedEpochs(params.parameter_dict, config));
  CAIRN_RETURN_IF_ERROR(watcher.Restore().status());
  return Train(job, Installation(params), /*uses_mpi=*/false, watcher, options);
}

}  // namespace cairn::returnn
