// What the parts of an `onnx_export` of a checkpoint are given, and what a loss's part gives back.
#pragma once

#include <string>
#include <vector>

#include "proto/params/export/onnx_export.h"
#include "worker/toolkit/train/export/files.h"
#include "worker/toolkit/train/export/streaming_graph.h"
#include "worker/toolkit/train/model/model.h"

namespace cairn::train {

struct ExportInputs {
  const Model& model;
  const formats::TensorFile& checkpoint;
  const graph::Program& main;  // The model's main graph, without the front end.
  const ChunkProgram* chunks;  // Null unless the export streams.
  const params::OnnxExport& params;
  ExportFiles& files;
};

struct ExportedFunctions {
  std::vector<std::string> names;  // Each was written as NAME.onnx, for OnnxModel::Call.
  Json report = Json::object();    // Its entries are added to the job's report.
};

}  // namespace cairn::train
