// The ONNX files of one export, in the job's folder.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "proto/params/export/onnx_export.h"
#include "worker/export/shrinking/small_weights.h"
#include "worker/toolkit/train/interpreter/kernel.h"
#include "worker/toolkit/train/model/model.h"
#include "worker/toolkit/train/model/onnx_session.h"

namespace cairn::train {

// Each file is first written and checked with the checkpoint's own weights. Shrink() can then
// replace them all by files with smaller weights.
class ExportFiles {
 public:
  ExportFiles(const params::OnnxExport& params, int threads) : params_(params), threads_(threads) {}

  // Writes NAME.onnx. Its metadata gets the digests of `functions`, which must have been written.
  absl::Status Write(const std::string& name, const graph::Program& program,
                     exporter::Options options, std::vector<std::string> functions = {});
  // Runs a file in ONNX Runtime. Failures are exceptions.
  Tensors Run(const std::string& name, const Tensors& inputs);
  // Notes inputs for Shrink() to try, as Run() does.
  void Remember(const std::string& name, const Tensors& inputs);

  // Fails if a file's output is further from the checkpoint's than `tolerance` allows.
  absl::Status Compare(std::string_view name, const ModelOutput& expected, const ModelOutput& got);
  double largest_difference() const { return largest_difference_; }

  // Writes every file again with smaller weights, and runs it on the inputs that it has had. Fails
  // if an output's relative error exceeds `tolerance`. The result is for the job's report.
  absl::StatusOr<Json> Shrink(exporter::ShrinkOptions options, std::optional<double> tolerance);

 private:
  struct File {
    std::string name;
    std::vector<std::string> functions;
    std::vector<std::string> tables;
    exporter::Exported exported;  // Kept only if it is to shrink.
    std::unique_ptr<OnnxSession> session;
    std::vector<Tensors> trials;
  };

  File& Find(const std::string& name);
  absl::Status Save(File& file) const;
  absl::StatusOr<std::vector<Tensors>> RunTrials(File& file) const;

  const params::OnnxExport& params_;
  const int threads_;
  std::vector<File> files_;  // A file stands after its functions.
  double largest_difference_ = 0;
};

}  // namespace cairn::train
