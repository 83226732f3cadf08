// Kinds that run RETURNN itself, under the names that i6_core gives their parameters.
#include <algorithm>
#include <set>

#include "base/status.h"
#include "proto/spec/kinds/families.h"
#include "proto/spec/kinds/returnn_config.h"
#include "proto/spec/names.h"

namespace cairn::spec {
namespace {

// compiler/requirements.cc turns these into `needs` and `ranks`.
Param Requirement(Param param) { return std::move(param).AtMost(65'536).Optional().Unhashed(); }
Param Hours() { return Requirement(Float("time_rqmt", "needs.time, in hours").AtLeast(0)); }
Param Gibibytes() {
  return Requirement(Float("mem_rqmt", "needs.mem, in GiB for each rank").AtLeast(0));
}
Param Cpus() { return Requirement(Int("cpu_rqmt", "needs.cpu, for each rank").AtLeast(1)); }

Param Verbosity(std::string name) {
  return Int(std::move(name), "RETURNN's, from 0 to 5").AtLeast(0).AtMost(5).Unhashed();
}

absl::Status RefuseJobsParameters(const Json& params, std::initializer_list<const char*> keys) {
  for (const char* part : {"config", "post_config"}) {
    for (const char* key : keys) {
      if (params[part].value(key, Json("None")) == "None") continue;
      return Invalid(part, ": '", key,
                     "' is a parameter of the job itself; move it up into `with`");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckTraining(const Json& params) {
  CAIRN_RETURN_IF_ERROR(CheckReturnnConfig(params));
  CAIRN_RETURN_IF_ERROR(RefuseJobsParameters(
      params, {"log_verbosity", "device", "num_epochs", "save_interval", "keep_epochs"}));
  for (const char* part : {"config", "post_config"}) {
    for (const char* key : {"model", "learning_rate_file"}) {
      if (!params[part].contains(key)) continue;
      return Invalid(part, ": '", key, "' is set by the job, whose output it is; remove it");
    }
  }
  if (params["keep_epochs"].is_null()) return absl::OkStatus();
  if (params["config"].contains("cleanup_old_models")) {
    return Invalid("keep_epochs: needs cleanup_old_models to be in `post_config`, not in `config`");
  }
  const Json& interval = params["save_interval"];
  for (const Json& epoch : params["keep_epochs"]) {
    if (!epoch.is_number() || !interval.is_number() || epoch == params["num_epochs"]) continue;
    if (epoch.get<int64_t>() % interval.get<int64_t>() != 0) {
      return Invalid("keep_epochs: epoch ", epoch.dump(),
                     " is never saved, since save_interval is ", interval.dump());
    }
  }
  return absl::OkStatus();
}

Output ConfigThatRan() {
  return FileOutput("returnn_config_file", "returnn.config", "The config that RETURNN ran");
}

std::vector<Output> TrainingOutputs() {
  return {
      ConfigThatRan(),
      FileOutput("model_dir", "models", "The folder of checkpoints"),
      FileOutput("learning_rates", "learning_rates", "Each epoch's rate and scores"),
      PartsOutput(
          "checkpoints",
          "By epoch, as soon as each exists: a .pt file, or a folder with TensorFlow's files"),
  };
}

Kind TrainingKind() {
  return {
      .name = "returnn_training",
      .help = "Train with RETURNN",
      .program = "cairn-task",
      .params = ReturnnConfigParams({
          Int("num_epochs", "How far to train; raising it continues the same job")
              .Default(1)
              .AtLeast(1)
              .Unhashed(),
          Int("save_interval", "Save every so many epochs, and the last")
              .Default(1)
              .AtLeast(1)
              .Unhashed(),
          List("keep_epochs",
               "Turns clean-up on, which spares these; only they and the last are `checkpoints`",
               Int("", "").AtLeast(1))
              .Optional()
              .Unhashed(),
          Choice("device", "gpu asks for one for each rank, unless needs.gpu is given",
                 {"cpu", "gpu"})
              .Optional()
              .Unhashed(),
          Choice("distributed_launch_cmd",
                 "How ranks start; by default mpirun if the settings name TensorFlow or Horovod",
                 {"torchrun", "mpirun"})
              .Optional()
              .Unhashed(),
          Hours(),
          Gibibytes(),
          Cpus(),
          Requirement(Int("horovod_num_processes", "Another name for `ranks`").AtLeast(1)),
          Requirement(Int("multi_node_slots", "Another name for needs.nodes").AtLeast(1)),
          Verbosity("log_verbosity").Default(3),
          ReturnnPython(),
          ReturnnRoot(),
      }),
      .outputs = TrainingOutputs(),
      .length_param = "num_epochs",
      .uses_gpus = true,
      .uses_ranks = true,
      .environment_use = EnvironmentUse::kAlways,
      .check = CheckTraining,
  };
}

absl::Status CheckFromFile(const Json& params) {
  for (const char* key : {"ext_model", "ext_learning_rate_file"}) {
    if (params["parameter_dict"].contains(key)) {
      return Invalid("parameter_dict: '", key,
                     "' is set by the job, whose output it is; remove it");
    }
  }
  return absl::OkStatus();
}

Kind FromFileKind() {
  return {
      .name = "returnn_training_from_file",
      .help = "Train with RETURNN on a config file as it is",
      .program = "cairn-task",
      .params =
          {
              Path("returnn_config_file",
                   "It must take `model` from ext_model, and `learning_rate_file` from "
                   "ext_learning_rate_file"),
              ReturnnSettings("parameter_dict", "Given to RETURNN as ++KEY VALUE, without a shell"),
              Hours(),
              Gibibytes(),
              ReturnnPython(),
              ReturnnRoot(),
          },
      .outputs = TrainingOutputs(),
      .uses_gpus = true,
      .environment_use = EnvironmentUse::kAlways,
      .check = CheckFromFile,
  };
}

// A reference sets its parts apart with dots, so search_out.py.gz is the output search_out_py_gz.
std::string OutputNameOf(std::string file) {
  std::ranges::replace_if(file, [](char c) { return !IsName(std::string("_") + c); }, '_');
  return file;
}

absl::Status CheckReturnnForward(const Json& params) {
  CAIRN_RETURN_IF_ERROR(CheckReturnnConfig(params));
  CAIRN_RETURN_IF_ERROR(RefuseJobsParameters(params, {"log_verbosity", "device"}));
  for (const char* part : {"config", "post_config"}) {
    for (const char* key : {"load", "model", "load_epoch"}) {
      if (params[part].value(key, Json("None")) == "None") continue;
      return Invalid(part, ": remove '", key, "', and give the weights as model_checkpoint");
    }
  }
  std::set<std::string> names = {"returnn_config_file"};
  for (const Json& file : params["output_files"]) {
    if (!file.is_string()) return Invalid("output_files: a file's name must be plain text");
    const std::string name = OutputNameOf(file);
    CAIRN_RETURN_IF_ERROR(WithContext(CheckInnerPath(file.get<std::string>()), "output_files"));
    CAIRN_RETURN_IF_ERROR(WithContext(CheckName(name, "output"), "output_files"));
    if (names.insert(name).second) continue;
    return Invalid("output_files: two outputs would be named '", name, "'; rename ", file.dump());
  }
  return absl::OkStatus();
}

std::vector<Output> ReturnnForwardOutputs(const Json& params) {
  std::vector<Output> outputs;
  for (const Json& file : params["output_files"])
    outputs.push_back(FileOutput(OutputNameOf(file), file, ""));
  return outputs;
}

Kind ReturnnForwardKind() {
  return {
      .name = "returnn_forward",
      .help = "Run a model over data with RETURNN, and keep the files that its config writes",
      .program = "cairn-task",
      .params = ReturnnConfigParams({
          Path("model_checkpoint", "The weights; without them the model keeps its first ones")
              .Optional(),
          List("output_files",
               "What it writes; each is an output, with _ for . and /, as output_hdf",
               String("", ""))
              .AtLeast(1),
          Choice("device", "gpu asks for one, unless needs.gpu is given", {"cpu", "gpu"})
              .Optional()
              .Unhashed(),
          Hours(),
          Gibibytes(),
          Cpus(),
          Verbosity("log_verbosity").Default(5),
          ReturnnPython(),
          ReturnnRoot(),
      }),
      .outputs = {ConfigThatRan()},
      .uses_gpus = true,
      .environment_use = EnvironmentUse::kAlways,
      .check = CheckReturnnForward,
      .more_outputs = ReturnnForwardOutputs,
  };
}

absl::Status CheckGraph(const Json& params) {
  CAIRN_RETURN_IF_ERROR(CheckReturnnConfig(params));
  if (!params["output_format"].is_string() || !params["rec_json_info"].is_boolean()) {
    return Invalid(
        "output_format: this and rec_json_info decide the outputs, so they cannot be references");
  }
  if (params["rec_json_info"] && params["rec_step_by_step"].is_null()) {
    return Invalid("rec_json_info: needs rec_step_by_step");
  }
  return absl::OkStatus();
}

std::vector<Output> GraphOutputs(const Json& params) {
  const Json& format = params["output_format"];
  std::vector<Output> outputs = {
      FileOutput("graph", "graph." + (format.is_string() ? format.get<std::string>() : ""),
                 "The graph, without weights")};
  if (params["rec_json_info"] == true) {
    outputs.push_back(
        FileOutput("rec_json_info", "rec.info", "The step-by-step graph's operations"));
  }
  return outputs;
}

Kind GraphKind() {
  return {
      .name = "compile_tf_graph",
      .help = "Write a RETURNN network as a TensorFlow graph, the output `graph`",
      .program = "cairn-task",
      .params = ReturnnConfigParams({
          Int("train", "1 builds it for training, and -1 with a flag for that")
              .Default(0)
              .AtLeast(-1)
              .AtMost(1),
          Int("eval", "1 adds the losses").Default(0).AtLeast(0).AtMost(1),
          Int("search", "1 builds it for search").Default(0).AtLeast(0).AtMost(1),
          Int("epoch", "For a network that changes with the epoch").AtLeast(1).Optional(),
          Choice("device", "What to optimise the graph for; by default the CPU", {"cpu", "gpu"})
              .Optional(),
          String("summaries_tensor_name", "Adds a tensor of this name with all summaries")
              .Optional(),
          Choice("output_format", "Only the meta formats keep collections",
                 {"pb", "pbtxt", "meta", "metatxt"})
              .Default("meta"),
          String("rec_step_by_step", "The recurrent layer to compile one step at a time")
              .Optional(),
          Bool("rec_json_info", "Also describe those steps, in the output rec_json_info")
              .Default(false),
          Verbosity("log_verbosity").Default(4),
          Int("verbosity", "Another name for log_verbosity, which it overrides")
              .AtLeast(0)
              .AtMost(5)
              .Optional()
              .Unhashed(),
          ReturnnPython(),
          Path("returnn_root", "RETURNN's sources; its wheel lacks the tool that this needs"),
      }),
      .outputs =
          {
              FileOutput("returnn_config", "returnn.config", "The config that was compiled"),
              ValueOutput("model_params", "The names of the weights"),
              ValueOutput("state_vars", "The names of the state variables"),
          },
      .uses_gpus = true,
      .environment_use = EnvironmentUse::kAlways,
      .check = CheckGraph,
      .more_outputs = GraphOutputs,
  };
}

}  // namespace

std::vector<Kind> ReturnnKinds() {
  return {TrainingKind(), FromFileKind(), ReturnnForwardKind(), GraphKind()};
}

}  // namespace cairn::spec
