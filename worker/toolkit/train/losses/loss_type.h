// All that depends on the `train` kind's loss. A new one is a file in this folder and a line in
// table.cc.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "worker/toolkit/train/description.h"
#include "worker/toolkit/train/topology.h"

namespace cairn::params {
struct OnnxExport;
}  // namespace cairn::params

namespace cairn::recognition {
class Recognizer;
struct Heard;
struct SearchAbilities;
}  // namespace cairn::recognition

namespace cairn::train {

class ExportFiles;
class Model;
class Objective;
class OnnxModel;
struct ChunkProgram;
struct ModelOutput;

// For telling long speech from short, where the data does not say how long a frame lasts.
inline constexpr double kUsualFrameSeconds = 0.01;

struct SearchInputs {
  const Description& description;
  const Model* model;  // One of these two.
  const OnnxModel* exported;
  // On the CPU: log probabilities less the scaled log prior or, with no output layer, encoded
  // frames.
  const ModelOutput& output;
  const recognition::Recognizer& recognizer;
  int threads;
  std::span<const double> seconds;   // Each sequence's duration.
  std::span<const std::string> ids;  // For messages.
  bool warns_of_limits = true;       // A model early in its training reaches them all the time.
};

struct ExportInputs {
  const Model& model;
  const formats::TensorFile& checkpoint;
  const graph::Program& main;  // Without the front end.
  const ChunkProgram* chunks;  // Null unless the export streams.
  const params::OnnxExport& params;
  ExportFiles& files;
};

struct ExportedFunctions {
  std::vector<std::string> names;  // Each was written as NAME.onnx, for OnnxModel::Call.
  Json report = Json::object();    // Joins the job's.
};

struct LossType {
  // The labels, and what the loss adds to them.
  std::vector<std::string> (*output_names)(const Description& description);
  std::unique_ptr<Objective> (*objective)(const Model& model);
  // Whether each output frame has a class of its own.
  bool is_framewise = false;
  // Whether built-in layers end in a linear layer onto the outputs. If not, the loss's own
  // functions take what the last layer gives.
  bool adds_output_layer = true;
  // Whether `train` and `dev` are text, whose labels are also the model's frames.
  bool reads_text = false;

  // The rest may be null.
  // Further output layers within the built-in ones.
  std::vector<graph::Tap> (*taps)(const Description& description) = nullptr;
  // Adds the loss's own parts, such as a decoder, to the layers or the module.
  absl::Status (*add_functions)(const Description& description, graph::Network& network) = nullptr;
  // These two are for `recognize`: the words of each sequence, and what its search can be asked.
  std::vector<recognition::Heard> (*search)(const SearchInputs& inputs) = nullptr;
  recognition::SearchAbilities (*search_abilities)(const Description& description) = nullptr;
  // The paths that spell a transcript, for `align`.
  Topology (*topology)(const Description& description) = nullptr;
  // For `onnx_export`: writes and checks what `search` needs beside the main graph's file, and
  // what sherpa-onnx does.
  absl::StatusOr<ExportedFunctions> (*export_functions)(const ExportInputs& inputs) = nullptr;
};

// Null if this version of cairn has none of that name.
const LossType* FindLossType(std::string_view name);

}  // namespace cairn::train
