// The job onnx_export.
#include <algorithm>
#include <array>
#include <random>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "proto/spec/kinds.h"
#include "storage/formats/model_dir.h"
#include "worker/export/export.h"
#include "worker/returnn/config.h"
#include "worker/train/ask_python.h"
#include "worker/train/jobs.h"
#include "worker/train/onnx_model.h"
#include "worker/train/runtime.h"

namespace cairn::train {
namespace {

constexpr char kModelFile[] = "model.onnx";
constexpr double kRelativeTolerance = 1e-4;
// Batch sizes and lengths, even and odd. The last is long enough for any ordinary front end.
constexpr std::array<std::array<int64_t, 2>, 7> kCheckedSizes = {
    {{3, 64}, {1, 37}, {5, 101}, {2, 18}, {2, 3}, {1, 1}, {2, 487}}};

// Noise, with lengths that differ.
data::Batch MakeBatch(const data::InputType& input, int64_t sequences, int64_t frames) {
  data::Batch batch{.ids = std::vector<std::string>(sequences, "a test"), .max_length = frames};
  batch.frames.resize(sequences * frames * input.dim);
  std::mt19937 random(frames);
  std::normal_distribution<float> normal;
  for (int64_t row = 0; row < sequences; ++row) {
    batch.lengths.push_back(frames - (row + 1) % sequences * frames / (2 * sequences));
    std::generate_n(&batch.frames[row * frames * input.dim], batch.lengths[row] * input.dim, [&] {
      return input.classes > 0 ? static_cast<float>(random() % input.classes) : normal(random);
    });
  }
  return batch;
}

absl::StatusOr<double> Difference(const ModelOutput& expected, const ModelOutput& got,
                                  const Json& tolerance) {
  if (got.lengths != expected.lengths || got.logits.sizes() != expected.logits.sizes()) {
    return Invalid("its outputs have other lengths than the checkpoint's");
  }
  double difference = 0, magnitude = 1;
  for (int64_t row = 0; row < std::ssize(got.lengths); ++row) {
    if (got.lengths[row] == 0) continue;
    const at::Tensor wanted = expected.logits[row].narrow(0, 0, got.lengths[row]);
    const at::Tensor given = got.logits[row].narrow(0, 0, got.lengths[row]);
    if (wanted.isnan().any().item<bool>()) return Invalid("the checkpoint's own output is NaN");
    const at::Tensor gaps = wanted.sub(given).abs().masked_fill(wanted.eq(given), 0);
    difference = std::max(difference, gaps.nan_to_num(INFINITY).max().item<double>());
    const at::Tensor sizes = wanted.abs();  // Huge ones mask outputs, and are not typical.
    magnitude = std::max(magnitude, sizes.masked_fill(sizes.gt(1e4), 0).max().item<double>());
  }
  const double allowed =
      tolerance.is_null() ? kRelativeTolerance * magnitude : tolerance.get<double>();
  if (difference <= allowed) return difference;
  return Invalid("it differs from the checkpoint by ", difference, ", and `tolerance` is ",
                 allowed);
}

absl::StatusOr<Json> Verify(const Model& model, const OnnxModel& exported, const Json& tolerance) {
  Json report = {{"largest_difference", 0.0}, {"sizes", Json::array()}};
  std::string refusal;
  for (const auto& [sequences, frames] : kCheckedSizes) {
    const data::Batch batch = MakeBatch(model.description().input, sequences, frames);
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
    report["sizes"].push_back({{"features", {sequences, frames, model.description().input.dim}},
                               {"lengths", {sequences}}});
  }
  if (report["sizes"].empty()) return Invalid("the model cannot be checked: ", refusal);
  return report;
}

absl::StatusOr<graph::Program> ProgramOf(const Model& model, const formats::TensorFile& file) {
  const graph::Network& network = model.network();
  if (model.description().captured.empty()) {
    constexpr auto kTensor = graph::ValueInfo::Kind::kTensor;
    const graph::Size batch{.expression = "batch"}, time{.expression = "time"};
    return graph::WithWeights(network.portable,
                              {{"features",
                                kTensor,
                                formats::DType::kFloat32,
                                {batch, time, {model.description().input.dim}}},
                               {"lengths", kTensor, formats::DType::kInt64, {batch}}},
                              file);
  }
  graph::Program program{network.inference, network.captured_weights};
  CAIRN_RETURN_IF_ERROR(graph::LoadWeights(file, program));
  return program;
}

absl::StatusOr<std::vector<std::string>> Names(const Json& params, const char* key,
                                               std::vector<std::string> usual) {
  if (params.at(key).is_null()) return usual;
  if (params[key].size() == usual.size()) return params[key].get<std::vector<std::string>>();
  return Invalid(key, ": give two names, for ", usual[0], " and ", usual[1]);
}

absl::StatusOr<Json> ExportCheckpoint(const job::Job& job) {
  const Json& params = job.params();
  const fs::path checkpoint = params.at("checkpoint").get<std::string>();
  CAIRN_ASSIGN_OR_RETURN(const at::Device device, StartRuntime(job.cpus(), /*gpus=*/0));
  CAIRN_ASSIGN_OR_RETURN(const fs::path path, formats::LocateCheckpoint(checkpoint));
  CAIRN_ASSIGN_OR_RETURN(const auto file, formats::TorchCheckpoint::Open(path));
  if (file->root().Find(formats::kModelDescriptionKey) == nullptr) {
    return Invalid(
        "checkpoint: it is not from a `train` job, so it does not describe its model; give `model` "
        "and `inputs`, or `returnn_config`");
  }
  CAIRN_ASSIGN_OR_RETURN(const auto model, Model::Load(checkpoint, device));
  CAIRN_ASSIGN_OR_RETURN(const graph::Program program, ProgramOf(*model, *file));
  Description description = model->description();
  description.captured.clear();
  exporter::Options options{
      .opset = params.at("opset"),
      .input_axes = {{{0, "batch"}, {1, "time"}}, {{0, "batch"}}},
      .output_axes = {{{0, "batch"}, {1, "output_time"}}, {{0, "batch"}}},
      .metadata = {{formats::kModelDescriptionKey, description.ToText()},
                   {"cairn_outputs", Json(description.OutputNames()).dump()}}};
  CAIRN_ASSIGN_OR_RETURN(options.input_names,
                         Names(params, "input_names", {"features", "lengths"}));
  CAIRN_ASSIGN_OR_RETURN(options.output_names,
                         Names(params, "output_names", {"logits", "output_lengths"}));
  CAIRN_ASSIGN_OR_RETURN(const exporter::Exported exported, exporter::Convert(program, options));
  CAIRN_RETURN_IF_ERROR(exporter::Save(exported, kModelFile));
  CAIRN_ASSIGN_OR_RETURN(const auto onnx, OnnxModel::Open(kModelFile, job.cpus()));
  CAIRN_ASSIGN_OR_RETURN(Json report, Verify(*model, *onnx, params.at("tolerance")));
  report["inputs"] = options.input_names;
  report["outputs"] = options.output_names;
  return report;
}

// From a Python module or a RETURNN config.
absl::StatusOr<Json> ExportInPython(const job::Job& job) {
  Json request = job.params();
  CAIRN_ASSIGN_OR_RETURN(const fs::path checkpoint,
                         formats::LocateCheckpoint(request.at("checkpoint").get<std::string>()));
  request["checkpoint"] = checkpoint.native();
  request["task"] = request.at("model").is_null() ? "export_returnn" : "export_module";
  if (request["model"].is_null()) {
    CAIRN_ASSIGN_OR_RETURN(request["device"], returnn::DeviceOf(job));
    CAIRN_RETURN_IF_ERROR(returnn::WriteConfig(request, ""));
  }
  return AskPython(job, request);
}

}  // namespace

absl::Status RunOnnxExport(job::Job& job) {
  const Json& params = job.params();
  const bool is_returnn = spec::HasReturnnConfig(params);
  if (job.gpus() > 0 && !is_returnn) return Invalid("this export uses no GPU; set needs.gpu to 0");
  const bool needs_python = is_returnn || !params.at("model").is_null();
  CAIRN_ASSIGN_OR_RETURN(const Json report,
                         needs_python ? ExportInPython(job) : ExportCheckpoint(job));
  absl::PrintF("checked at %d sizes; the largest difference is %s\n", report.at("sizes").size(),
               report.at("largest_difference").dump());
  return job.ReportValue("report", report);
}

}  // namespace cairn::train
