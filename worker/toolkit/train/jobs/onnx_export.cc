// The job onnx_export.
#include "proto/params/export/onnx_export.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "storage/formats/checkpoints/model_dir.h"
#include "storage/formats/checkpoints/safetensors.h"
#include "worker/export/export.h"
#include "worker/toolkit/data/features/front_end.h"
#include "worker/toolkit/returnn/config.h"
#include "worker/toolkit/train/device/runtime.h"
#include "worker/toolkit/train/export/check.h"
#include "worker/toolkit/train/export/files.h"
#include "worker/toolkit/train/export/streaming.h"
#include "worker/toolkit/train/export/streaming_graph.h"
#include "worker/toolkit/train/input/front_end_graph.h"
#include "worker/toolkit/train/jobs/jobs.h"
#include "worker/toolkit/train/jobs/small_model.h"
#include "worker/toolkit/train/losses/loss_type.h"
#include "worker/toolkit/train/model/onnx_model.h"
#include "worker/toolkit/train/user_code/ask_python.h"

namespace cairn::train {
namespace {

constexpr char kModel[] = "model";
constexpr char kModelFile[] = "model.onnx";
constexpr char kWeightsForPython[] = "weights.pt";
constexpr int64_t kSamplesPerCheckedFrame = 41;

absl::StatusOr<Json> Verify(const Model& model, const OnnxModel& exported,
                            std::optional<double> tolerance, ExportFiles& files) {
  Json report = {{"largest_difference", 0.0}, {"sizes", Json::array()}};
  std::string refusal;
  const data::InputType& input = model.description().input;
  for (auto [sequences, frames] : kCheckedSizes) {
    if (input.is_waveform()) frames *= kSamplesPerCheckedFrame;
    const data::Batch batch = MakeBatch(input, sequences, frames);
    ModelOutput expected;
    try {
      expected = model.Apply(batch);
    } catch (const std::exception& error) {  // A user's module need not take every size.
      refusal = error.what();
      continue;
    }
    absl::StatusOr<double> difference;
    try {
      difference = Difference(expected, exported.Forward(batch), tolerance);
    } catch (const std::exception& error) {
      difference = Invalid(error.what());
    }
    CAIRN_RETURN_IF_ERROR(WithContext(
        difference.status(),
        absl::StrCat("the ONNX model fails its check on ", sequences, " x ", frames, " frames")));
    report["largest_difference"] =
        std::max(report["largest_difference"].get<double>(), *difference);
    const auto [values, lengths] = OnnxModel::InputsOf(batch, input);
    files.Remember(kModel, {values, lengths});
    Json& sizes = report["sizes"].emplace_back(Json{{"lengths", {sequences}}});
    if (batch.front_end) {
      sizes["samples"] = {sequences, batch.front_end->Samples(frames)};
    } else {
      sizes["features"] = {sequences, frames, input.dim};
    }
  }
  if (report["sizes"].empty()) return Invalid("the model cannot be checked: ", refusal);
  return report;
}

absl::StatusOr<graph::Program> ProgramOf(const Model& model, const formats::TensorFile& file) {
  const graph::Network& network = model.network();
  if (model.description().captured.empty()) {
    constexpr auto kTensor = graph::ValueInfo::Kind::kTensor;
    const graph::Size batch{.expression = "batch"}, time{.expression = "time"};
    std::vector<graph::Size> shape = {batch, time, {model.description().input.dim}};
    if (model.description().input.is_waveform()) shape.pop_back();
    return graph::WithWeights(network.portable,
                              {{"features", kTensor, formats::DType::kFloat32, shape},
                               {"lengths", kTensor, formats::DType::kInt64, {batch}}},
                              file);
  }
  graph::Program program{network.inference, network.captured_weights};
  CAIRN_RETURN_IF_ERROR(graph::LoadWeights(file, program));
  return program;
}

absl::StatusOr<std::vector<std::string>> Names(const char* key,
                                               const std::optional<std::vector<std::string>>& given,
                                               std::vector<std::string> usual) {
  if (!given || given->size() == usual.size()) return given.value_or(usual);
  return Invalid(key, ": give two names, for ", usual[0], " and ", usual[1]);
}

absl::StatusOr<exporter::Options> ModelOptions(Description description,
                                               const params::OnnxExport& params) {
  description.captured.clear();
  exporter::Options options{
      .input_axes = {{{0, "batch"}, {1, "time"}}, {{0, "batch"}}},
      .output_axes = {{{0, "batch"}, {1, "output_time"}}, {{0, "batch"}}},
      .metadata = {{formats::kModelDescriptionKey, description.ToText()},
                   {"cairn_outputs", Json(description.OutputNames()).dump()}}};
  const char* input = description.input.front_end.empty() ? "features" : "samples";
  const char* output = description.loss_layout().adds_output_layer ? "logits" : "encoded";
  CAIRN_ASSIGN_OR_RETURN(options.input_names,
                         Names("input_names", params.input_names, {input, "lengths"}));
  CAIRN_ASSIGN_OR_RETURN(options.output_names,
                         Names("output_names", params.output_names, {output, "output_lengths"}));
  return options;
}

// Writes and checks all files, with the checkpoint's own weights. The result is the job's report.
absl::StatusOr<Json> WriteAndCheck(const ExportInputs& in, int threads) {
  const Description& description = in.model.description();
  ExportedFunctions functions;
  if (const auto export_functions = LossTypeOf(description).export_functions) {
    CAIRN_ASSIGN_OR_RETURN(functions, export_functions(in));
  }
  if (in.params.sherpa_onnx && !functions.report.contains("sherpa_onnx")) {
    return Invalid(
        "sherpa_onnx: is only for a transducer or a CTC model, and this model's loss is `",
        description.loss_name(), "`");
  }
  CAIRN_ASSIGN_OR_RETURN(const graph::Program program, WithFrontEnd(description.input, in.main));
  CAIRN_ASSIGN_OR_RETURN(const exporter::Options options, ModelOptions(description, in.params));
  CAIRN_RETURN_IF_ERROR(in.files.Write(kModel, program, options, functions.names));
  CAIRN_ASSIGN_OR_RETURN(const auto onnx, OnnxModel::Open(kModelFile, threads));
  CAIRN_ASSIGN_OR_RETURN(Json report, Verify(in.model, *onnx, in.params.tolerance, in.files));
  if (in.chunks != nullptr) {
    CAIRN_ASSIGN_OR_RETURN(report["streaming"], ExportStreaming(in, options));
  }
  report["largest_difference"] =
      std::max(report["largest_difference"].get<double>(), in.files.largest_difference());
  report.update(functions.report);
  report["inputs"] = options.input_names;
  report["outputs"] = options.output_names;
  return report;
}

absl::StatusOr<Json> ExportCheckpoint(job::Job& job, const params::OnnxExport& params) {
  const fs::path checkpoint = params.checkpoint;
  CAIRN_ASSIGN_OR_RETURN(const at::Device device, StartRuntime(job.cpus(), /*gpus=*/0));
  CAIRN_ASSIGN_OR_RETURN(const fs::path path, formats::LocateCheckpoint(checkpoint));
  CAIRN_ASSIGN_OR_RETURN(const auto file, formats::TorchCheckpoint::Open(path));
  if (file->root().Find(formats::kModelDescriptionKey) == nullptr) {
    return Invalid(
        "checkpoint: it is not from a `train` job, so it does not describe its model; give `model` "
        "and `inputs`, or `returnn_config`");
  }
  CAIRN_ASSIGN_OR_RETURN(
      const auto model,
      Model::Load(checkpoint, device, {.trust_code = params.trust_code, .as_graph = true}));
  CAIRN_ASSIGN_OR_RETURN(const graph::Program program, ProgramOf(*model, *file));
  std::optional<ChunkProgram> chunks;
  if (params.streaming) {
    absl::StatusOr<ChunkProgram> made = ChunkProgramOf(model->description(), *file);
    CAIRN_RETURN_IF_ERROR(WithContext(made.status(), "streaming"));
    chunks = *std::move(made);
  }
  ExportFiles files(params, job.cpus());
  const ExportInputs inputs{*model, *file, program, chunks ? &*chunks : nullptr, params, files};
  CAIRN_ASSIGN_OR_RETURN(Json report, WriteAndCheck(inputs, job.cpus()));
  if (params.weights) {
    CAIRN_ASSIGN_OR_RETURN(report["weights"], ShrinkExport(job, inputs, kModelFile));
  }
  return report;
}

// Other formats are written again as kWeightsForPython, so that Python needs only torch.load.
absl::StatusOr<fs::path> ForTorchLoad(const fs::path& checkpoint) {
  CAIRN_ASSIGN_OR_RETURN(fs::path path, formats::LocateCheckpoint(checkpoint));
  CAIRN_ASSIGN_OR_RETURN(const std::string start, ReadRange(path, 0, 9));
  // A file of torch.save is passed on as it is. torch.load reads some that cairn cannot, such as
  // those from before torch 1.6.
  if (!formats::StartsLikeSafetensors(start) &&
      (start.starts_with("PK") || start.starts_with('\x80')))
    return path;
  CAIRN_ASSIGN_OR_RETURN(const auto file, formats::TorchCheckpoint::Open(path));
  std::vector<formats::TensorType> types;
  types.reserve(file->weights().size());
  for (size_t i = 0; i < file->weights().size(); ++i) types.push_back(file->type(i));
  CAIRN_RETURN_IF_ERROR(formats::WriteTorchCheckpoint(
      kWeightsForPython, file->root(), types, [&](size_t index) { return file->Read(index); }));
  return kWeightsForPython;
}

// Exports a Python module, or the model of a RETURNN config.
absl::StatusOr<Json> ExportInPython(const job::Job& job, params::OnnxExport params) {
  CAIRN_ASSIGN_OR_RETURN(params.checkpoint, ForTorchLoad(params.checkpoint));
  Json request = params::ToJson(params);
  request["task"] = params.model ? "export_module" : "export_returnn";
  if (!params.model) {
    CAIRN_ASSIGN_OR_RETURN(request["device"], returnn::DeviceOf(job, params.device));
    CAIRN_RETURN_IF_ERROR(returnn::Config(params).Write(""));
  }
  absl::StatusOr<Json> report = AskPython(job, request, params.returnn_python_exe);
  if (params.checkpoint == kWeightsForPython) CAIRN_RETURN_IF_ERROR(RemoveAll(kWeightsForPython));
  return report;
}

}  // namespace

absl::Status RunOnnxExport(job::Job& job) {
  CAIRN_ASSIGN_OR_RETURN(const auto params, job.Params<params::OnnxExport>());
  const bool is_returnn = returnn::Config(params).is_given();
  if (job.gpus() > 0 && !is_returnn) return Invalid("this export uses no GPU; set needs.gpu to 0");
  const bool needs_python = is_returnn || params.model;
  CAIRN_ASSIGN_OR_RETURN(const Json report, needs_python ? ExportInPython(job, params)
                                                         : ExportCheckpoint(job, params));
  absl::PrintF("checked at %d sizes; the largest difference is %s\n", report.at("sizes").size(),
               report.at("largest_difference").dump());
  return job.ReportValue("report", report);
}

}  // namespace cairn::train
