#include "worker/toolkit/train/export/files.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "storage/files/digest.h"
#include "worker/export/builder.h"
#include "worker/toolkit/train/export/check.h"
#include "worker/toolkit/train/model/onnx_model.h"

namespace cairn::train {
namespace {

constexpr size_t kMostTrials = 32;

// The size of a model's file, and of the file beside it in which a large model has its weights.
int64_t BytesOfModel(const std::string& path) {
  const std::string side = path + ".data";
  return static_cast<int64_t>(fs::file_size(path) + (fs::exists(side) ? fs::file_size(side) : 0));
}

}  // namespace

absl::Status ExportFiles::Write(const std::string& name, const graph::Program& program,
                                exporter::Options options, std::vector<std::string> functions) {
  options.opset = static_cast<int>(params_.opset);
  // Several files hold the whole encoder, so those that have been checked leave the memory.
  for (File& earlier : files_) earlier.session.reset();
  File& file = files_.emplace_back(name, std::move(functions));
  for (const graph::Weight& weight : program.graph.weights) {
    // Capture starts the name of a parameter with "p_", even if it is frozen. All other weights
    // that do not learn are buffers or constants.
    if (!weight.trainable && !program.graph.infos.at(weight.value.id).name.starts_with("p_"))
      file.tables.push_back(weight.name);
  }
  CAIRN_ASSIGN_OR_RETURN(file.exported, exporter::Convert(program, options));
  CAIRN_RETURN_IF_ERROR(Save(file));
  if (!params_.weights) file.exported = {};
  return absl::OkStatus();
}

absl::Status ExportFiles::Save(File& file) const {
  Json digests;
  for (const std::string& function : file.functions) {
    CAIRN_ASSIGN_OR_RETURN(digests[function], DigestFile(function + ".onnx"));
  }
  if (!digests.empty()) file.exported.builder->metadata[OnnxModel::kFunctionsKey] = digests.dump();
  return exporter::Save(file.exported, file.name + ".onnx");
}

ExportFiles::File& ExportFiles::Find(const std::string& name) {
  return files_.at(std::ranges::find(files_, name, &File::name) - files_.begin());
}

void ExportFiles::Remember(const std::string& name, const Tensors& inputs) {
  File& file = Find(name);
  if (params_.weights && file.trials.size() < kMostTrials) file.trials.push_back(inputs);
}

Tensors ExportFiles::Run(const std::string& name, const Tensors& inputs) {
  File& file = Find(name);
  if (!file.session) {
    auto opened = OnnxSession::Open(name + ".onnx", threads_);
    TORCH_CHECK(opened.ok(), opened.status().message());
    file.session = *std::move(opened);
  }
  Remember(name, inputs);
  return file.session->Run(inputs);
}

absl::Status ExportFiles::Compare(std::string_view name, const ModelOutput& expected,
                                  const ModelOutput& got) {
  const absl::StatusOr<double> difference = Difference(expected, got, params_.tolerance);
  CAIRN_RETURN_IF_ERROR(
      WithContext(difference.status(), absl::StrCat(name, ".onnx fails its check")));
  largest_difference_ = std::max(largest_difference_, *difference);
  return absl::OkStatus();
}

// Closes the file, which may then be replaced.
absl::StatusOr<std::vector<Tensors>> ExportFiles::RunTrials(File& file) const {
  std::unique_ptr<OnnxSession> session = std::move(file.session);
  if (!session) {
    CAIRN_ASSIGN_OR_RETURN(session, OnnxSession::Open(file.name + ".onnx", threads_));
  }
  std::vector<Tensors> results;
  results.reserve(file.trials.size());
  for (const Tensors& inputs : file.trials) results.push_back(session->Run(inputs));
  return results;
}

absl::StatusOr<Json> ExportFiles::Shrink(exporter::ShrinkOptions options,
                                         std::optional<double> tolerance) {
  const std::string_view type = formats::InfoOf(options.type).name;
  Json files;
  std::map<std::string, std::string> unfit;
  double largest_error = 0;
  for (File& file : files_) {
    const std::string path = file.name + ".onnx";
    CAIRN_ASSIGN_OR_RETURN(const std::vector<Tensors> expected, RunTrials(file));
    const int64_t full_bytes = BytesOfModel(path);
    options.tables = file.tables;
    CAIRN_ASSIGN_OR_RETURN(exporter::ShrinkReport shrunk, ShrinkWeights(file.exported, options));
    unfit.merge(shrunk.unfit);
    CAIRN_RETURN_IF_ERROR(RemoveAll(path + ".data"));
    CAIRN_RETURN_IF_ERROR(Save(file));
    file.exported = {};
    CAIRN_ASSIGN_OR_RETURN(const std::vector<Tensors> got, RunTrials(file));
    const double error = RelativeError(expected, got);
    // Where there is no tolerance, the word error rate decides. NaN is never allowed.
    if (std::isinf(error) || error > tolerance.value_or(INFINITY)) {
      return Invalid("with ", type, " weights, an output of ", path, " has a relative error of ",
                     error,
                     "; name the layers that cause it in `keep_weights`, or raise "
                     "`weights_tolerance`");
    }
    largest_error = std::max(largest_error, error);
    files[path] = {{"full_bytes", full_bytes}, {"bytes", BytesOfModel(path)}};
    absl::PrintF("%s has %d bytes with %s weights, in place of %d; its relative error is %.2g\n",
                 path, BytesOfModel(path), type, full_bytes, error);
  }
  for (const auto& [name, reason] : unfit)
    absl::PrintF("warning: the weight '%s' keeps its type, since %s\n", name, reason);
  return Json{
      {"type", type}, {"relative_error", largest_error}, {"files", files}, {"unfit", unfit}};
}

}  // namespace cairn::train
