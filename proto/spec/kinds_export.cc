// Exporting a model to ONNX.
#include "base/status.h"
#include "proto/spec/kinds.h"
#include "proto/spec/train_params.h"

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

absl::Status CheckExport(const Json& params) {
  const bool is_module = !params["model"].is_null();
  const bool is_returnn = HasReturnnConfig(params);
  if (is_module && is_returnn) return Invalid("model: give this or a RETURNN config, not both");
  if (is_module == params["inputs"].is_null()) {
    return Invalid("inputs: describes the arguments of `model`, so give both or neither");
  }
  if ((is_module || is_returnn) && !params["sherpa_onnx"].is_null()) {
    return Invalid("sherpa_onnx: is only for a transducer from a `train` job");
  }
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

std::vector<Output> SherpaOutputs(const Json& params) {
  if (params.value("sherpa_onnx", Json()).is_null()) return {};
  return {FileOutput("encoder", "encoder.onnx", "On sherpa-onnx's own frames"),
          FileOutput("predictor", "predictor.onnx", "What sherpa-onnx calls the decoder"),
          FileOutput("joiner", "joiner.onnx", "With the blank as output 0"),
          FileOutput("tokens", "tokens.txt", "Each output's text")};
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
      Record("sherpa_onnx",
             "Fail unless sherpa-onnx can run this transducer, and add the outputs encoder, "
             "predictor, joiner and tokens; {} takes the defaults",
             {Int("max_labels_per_frame",
                  "The most that it finds on one frame; by default as in `recognize`")
                  .AtLeast(1)
                  .AtMost(1000)
                  .Optional()})
          .Optional(),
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
      .takes_python_model = true,
      .check = CheckExport,
      .more_outputs = SherpaOutputs,
  };
}

}  // namespace

Param PythonFunction() {
  return String("python", "FILE:FUNCTION, which returns a torch.nn.Module");
}

Param PythonFolder() {
  return String("folder", "Where else to look for what FILE imports; by default beside it")
      .Optional()
      .Unhashed();
}

Param PythonArguments() {
  return Map("args", "The function's keyword arguments; a value may be a list or a map",
             String("", ""))
      .Default(Json::object());
}

std::vector<Kind> ExportKinds() { return {ExportKind()}; }

}  // namespace cairn::spec
