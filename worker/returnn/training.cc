// The jobs returnn_training and returnn_training_from_file.
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/formats/model_dir.h"
#include "storage/formats/py_literal.h"
#include "storage/formats/wanted_epochs.h"
#include "worker/job/late_epochs.h"
#include "worker/returnn/config.h"
#include "worker/returnn/jobs.h"
#include "worker/returnn/mpi.h"
#include "worker/returnn/python.h"
#include "worker/returnn/watcher.h"

namespace cairn::returnn {
namespace {

using job::Json;

bool UsesMpi(const Json& params) {
  const Json launcher = params.value("distributed_launch_cmd", Json());
  if (NumberInEnvironment("WORLD_SIZE", 1) == 1) return false;
  if (!launcher.is_null()) return launcher == "mpirun";
  Json settings = params.at("config");
  settings.update(params.at("post_config"));
  const auto is_set = [&](const char* key) {
    return PythonValue(settings.value(key, "")).value_or("") == "True";
  };
  return is_set("use_horovod") || is_set("use_tensorflow") ||
         settings.value("backend", "").find("tensorflow") != std::string::npos;
}

// RETURNN's default list of epochs to keep gives way to any other, so where the config has none to
// add to, clean-up is turned off instead.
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
absl::StatusOr<std::string> JobSettings(const job::Job& job, const formats::WantedEpochs& wanted) {
  const Json& params = job.params();
  CAIRN_ASSIGN_OR_RETURN(const std::string device, DeviceOf(job));
  int64_t save_interval = params.at("save_interval");
  for (const int64_t epoch : wanted.epochs) {
    if (epoch < params.at("num_epochs")) save_interval = std::gcd(save_interval, epoch);
  }
  std::string text = absl::StrCat(
      R"(# Set by cairn.
task = globals().get("task", "train")
target = globals().get("target", "classes")
if not (globals().get("backend") or globals().get("use_tensorflow")):
    raise SystemExit("the config must name its backend, as in: backend = 'torch'")
model = "models/epoch"
learning_rate_file = "learning_rates"
_own = dict(device=")",
      device, "\", num_epochs=", params.at("num_epochs").dump(), ", save_interval=", save_interval,
      R"()
for _name, _value in _own.items():
    if globals().get(_name, _value) != _value:
        print(f"warning: the config's {_name} = {globals()[_name]!r} gives way to the job's {_value!r}")
globals().update(_own)
log_verbosity = )",
      params.at("log_verbosity").dump(), "\n");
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
  if (!params.at("keep_epochs").is_null()) {
    absl::StrAppend(&text, R"(cleanup_old_models = globals().get("cleanup_old_models", True)
cleanup_old_models = {} if cleanup_old_models is True else cleanup_old_models
if not isinstance(cleanup_old_models, dict) or "keep" in cleanup_old_models:
    raise SystemExit("with keep_epochs, cleanup_old_models must be True or a dict without 'keep'")
cleanup_old_models["keep"] = )",
                    params["keep_epochs"].dump(), "\n");
  }
  return text + SpareWanted(wanted);
}

absl::Status Train(job::Job& job, Watcher& watcher, const std::vector<std::string>& options) {
  std::vector<std::string> arguments = {"-m", "returnn"};
  if (!job.params().at("returnn_root").is_null()) {
    CAIRN_ASSIGN_OR_RETURN(const std::string script, ReturnnScript(job, "rnn.py"));
    arguments = {script};
  }
  arguments.emplace_back(kConfigName);
  arguments.insert(arguments.end(), options.begin(), options.end());
  std::vector<std::string> command = UnderReturnnPython(job, arguments);
  const bool leads = NumberInEnvironment("RANK", 0) == 0;
  if (UsesMpi(job.params()) && leads) {
    CAIRN_ASSIGN_OR_RETURN(const std::vector<std::string> mpirun, PrepareMpirun());
    command.insert(command.begin(), mpirun.begin(), mpirun.end());
  } else if (UsesMpi(job.params())) {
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
int64_t StatedEpochs(const Json& parameters, std::string_view config) {
  for (const char* key : {"num_epochs", "ext_num_epochs"}) {
    if (parameters.contains(key))
      return ParseInteger(parameters[key].get<std::string>()).value_or(0);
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
  const Json& params = job.params();
  const formats::WantedEpochs wanted = formats::ReadOwnWantedEpochs();
  CAIRN_ASSIGN_OR_RETURN(const std::string settings, JobSettings(job, wanted));
  CAIRN_RETURN_IF_ERROR(WriteConfig(params, settings));
  const int64_t num_epochs = params.at("num_epochs");
  job::WarnOfLateEpochs(params);
  std::optional<std::set<int64_t>> keep_epochs;
  if (!params["keep_epochs"].is_null())
    keep_epochs = params["keep_epochs"].get<std::set<int64_t>>();
  Watcher watcher(job, num_epochs, keep_epochs, wanted);
  CAIRN_ASSIGN_OR_RETURN(const int64_t trained, watcher.Restore());
  if (trained <= num_epochs) return Train(job, watcher, {});
  return NumberInEnvironment("RANK", 0) == 0 ? watcher.Shorten() : absl::OkStatus();
}

absl::Status RunTrainingFromFile(job::Job& job) {
  const Json& params = job.params();
  const fs::path file = params.at("returnn_config_file").get<std::string>();
  CAIRN_ASSIGN_OR_RETURN(std::string config, ReadFile(file));
  // RETURNN takes a config for Python by that ending, which the copy lacks, or by this line.
  if (file.extension() == ".py" && !config.starts_with("#!")) config.insert(0, "#!rnn.py\n");
  CAIRN_RETURN_IF_ERROR(WriteFileAtomically(kConfigName, config));
  std::map<std::string, std::string> parameters = params.at("parameter_dict");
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
  Watcher watcher(job, StatedEpochs(params["parameter_dict"], config));
  CAIRN_RETURN_IF_ERROR(watcher.Restore().status());
  return Train(job, watcher, options);
}

}  // namespace cairn::returnn
