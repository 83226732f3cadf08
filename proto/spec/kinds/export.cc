// The kind that exports a model to ONNX.
#include "base/status.h"
#include "proto/spec/kinds/families.h"
#include "proto/spec/kinds/returnn_config.h"
#include "proto/spec/training/python_code.h"

namespace cairn::spec {
namespace {

Param Inputs() {
  return List("inputs", "The arguments of that module's forward, in order",
              Record("", "",
                     {
                         String("name", "Its name in the ONNX model"),
                         List("shape", "A number for each fixed axis, and a name for each other",
                              String("", "")),
                         Choice("dtype", "By default float32, or int64 with lengths_of or classes",
                                {"float32", "float64", "float16", "int64", "int32", "bool"})
                             .Optional(),
                         String("lengths_of", "It holds the lengths along this axis").Optional(),
                         Int("classes", "It holds indices below this").AtLeast(1).Optional(),
                     }))
      .AtLeast(1)
      .Optional();
}

// `is_own` says that the checkpoint is a `train` job's, which knows its labels and its layers.
absl::Status CheckDeployment(const Json& params, bool is_own) {
  const auto has = [&](const char* name) { return !params[name].is_null(); };
  const bool streams = params["streaming"] != false;
  for (const char* name : {"sherpa_onnx", "dev_features", "dev_corpus"}) {
    if (!is_own && has(name)) return Invalid(name, ": is only for a `train` job's checkpoint");
  }
  if (!is_own && streams) {
    return Invalid(
        "streaming: is only for built-in layers; export a module with caches by "
        "cairn.export.to_streaming_onnx");
  }
  for (const char* name :
       {"dev_features", "dev_corpus", "max_wer_increase", "weights_tolerance", "keep_weights"}) {
    if (has(name) && !has("weights")) return Invalid(name, ": needs `weights: float16` or `int8`");
  }
  const bool has_dev = has("dev_features") || has("dev_corpus");
  if (has("dev_features") && has("dev_corpus"))
    return Invalid("dev_features: give either this or `dev_corpus`");
  if (has("max_wer_increase") && !has_dev)
    return Invalid("max_wer_increase: needs `dev_corpus` or `dev_features`");
  if (is_own && params["weights"] == "int8" && !has_dev && !has("weights_tolerance")) {
    return Invalid(
        "weights: int8 can cost words, so give `dev_corpus` or `dev_features` to measure that; or "
        "give `weights_tolerance`, such as 0.1, to compare only the outputs for noise");
  }
  if (!has("sherpa_onnx")) return absl::OkStatus();
  const Json& sherpa = params["sherpa_onnx"];
  if (sherpa["type"] == "ctc" && !sherpa["max_labels_per_frame"].is_null())
    return Invalid("sherpa_onnx: max_labels_per_frame is only for a transducer");
  if (!streams && !sherpa["chunk_frames"].is_null())
    return Invalid("sherpa_onnx: chunk_frames needs `streaming: true`");
  return absl::OkStatus();
}

absl::Status CheckExport(const Json& params) {
  const bool is_module = !params["model"].is_null();
  const bool is_returnn = HasReturnnConfig(params);
  if (is_module && is_returnn) return Invalid("model: give this or a RETURNN config, not both");
  if (is_module == params["inputs"].is_null()) {
    return Invalid("inputs: describes the arguments of `model`, so give both or neither");
  }
  CAIRN_RETURN_IF_ERROR(CheckDeployment(params, !is_module && !is_returnn));
  if (is_returnn) return CheckReturnnConfig(params);
  for (const char* name : {"returnn_python_exe", "returnn_root", "device"}) {
    if (!params[name].is_null()) return Invalid(name, ": is only for a RETURNN config");
  }
  if (!params["post_config"].empty()) return Invalid("post_config: is only for a RETURNN config");
  if (is_module && !params["input_names"].is_null()) {
    return Invalid("input_names: the inputs of `model` are named in `inputs`");
  }
  return absl::OkStatus();
}

std::vector<Output> DeploymentOutputs(const Json& params) {
  std::vector<Output> outputs;
  const bool streams = params.value("streaming", Json()) == true;
  if (streams)
    outputs.push_back(FileOutput("streaming", "streaming.onnx", "With states in and out"));
  const Json sherpa = params.value("sherpa_onnx", Json());
  if (sherpa.is_null()) return outputs;
  outputs.push_back(FileOutput("encoder", "encoder.onnx", "On sherpa-onnx's own frames"));
  outputs.push_back(FileOutput("tokens", "tokens.txt", "Each output's text"));
  if (streams) {
    outputs.push_back(FileOutput("streaming_encoder", "streaming_encoder.onnx",
                                 "For sherpa-onnx's online recogniser"));
  }
  if (sherpa.value("type", Json()) == "ctc") return outputs;
  outputs.push_back(
      FileOutput("predictor", "predictor.onnx", "What sherpa-onnx calls the decoder"));
  outputs.push_back(FileOutput("joiner", "joiner.onnx", "With the blank as output 0"));
  return outputs;
}

Param SherpaOnnx() {
  return Record("sherpa_onnx",
                "Fail unless sherpa-onnx can run this model, and add the outputs encoder and "
                "tokens; with `streaming`, also streaming_encoder",
                {Choice("type",
                        "The kind of model; a transducer adds the outputs predictor and joiner",
                        {"transducer", "ctc"})
                     .Default("transducer"),
                 Int("max_labels_per_frame",
                     "The most that a transducer finds on one frame; by default as in `recognize`")
                     .AtLeast(1)
                     .AtMost(1000)
                     .Optional(),
                 Int("chunk_frames",
                     "The frames of 10 ms that it streams at a time; by default the fewest from 16 "
                     "on that the layers allow")
                     .AtLeast(1)
                     .AtMost(1000)
                     .Optional()})
      .Optional();
}

Kind ExportKind() {
  std::vector<Param> params = {
      Path("checkpoint", "A torch checkpoint; one from a `train` job needs nothing else"),
      Record("model", "The PyTorch module that the checkpoint is for",
             {PythonFunction(), PythonArguments(), PythonFolder()})
          .Optional(),
      Inputs(),
      List("input_names", "Names for the inputs; with a RETURNN config, their order",
           String("", ""))
          .Optional(),
      List("output_names", "The same for the outputs", String("", "")).Optional(),
      TrustCode(),
      Int("opset", "ONNX's version of the operators").Default(21).AtLeast(18).AtMost(23),
      Float("tolerance", "The largest difference allowed; by default, what rounding explains")
          .AtLeast(0)
          .Optional()
          .Unhashed(),
      Bool("streaming",
           "Add the output `streaming`, a model that takes an utterance chunk by chunk")
          .Default(false),
      Choice("weights", "Store the weights in this smaller type", {"float16", "int8"}).Optional(),
      List("keep_weights", "Weights or layers that keep their type", String("", "")).Optional(),
      Path("dev_features", "The word error rate on these is measured with full and small weights")
          .Optional(),
      Manifest("dev_corpus", "Or on this").Optional(),
      Float("max_wer_increase", "How far that rate may rise, in points of percent; by default 0.5")
          .AtLeast(0)
          .Optional(),
      Float("weights_tolerance",
            "The relative error that small weights may cause in an output; without dev data, by "
            "default 0.01 for float16, and for a module 0.1 for int8")
          .AtLeast(0)
          .Optional(),
      SherpaOnnx(),
  };
  for (Param& param : ReturnnConfigParams({
           Choice("device",
                  "Where RETURNN's module runs; as needs.gpu says, with which it must agree",
                  {"cpu", "gpu"})
               .Optional()
               .Unhashed(),
           ReturnnPython(),
           ReturnnRoot(),
       })) {
    params.push_back(std::move(param));
  }
  return {
      .name = "onnx_export",
      .help = "Write a model as ONNX, and check it in ONNX Runtime at several sizes",
      .program = "cairn-torch",
      .revision = 2,
      .params = std::move(params),
      .outputs =
          {
              FileOutput("model", "model.onnx",
                         "Beside it lie its weights beyond 2 GB, and a decoder's files"),
              ValueOutput("report", "largest_difference, the sizes checked, inputs and outputs"),
          },
      .uses_gpus = true,
      .environment_use = EnvironmentUse::kForModels,
      .takes_python_model = true,
      .check = CheckExport,
      .more_outputs = DeploymentOutputs,
  };
}

}  // namespace

std::vector<Kind> ExportKinds() { return {ExportKind()}; }

}  // namespace cairn::spec
