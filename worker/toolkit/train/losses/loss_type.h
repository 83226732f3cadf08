// All that the trainer's jobs need to know of one loss. To add a loss, declare it in proto/spec,
// write one file in this folder with a function that returns its LossType, and add a line to
// table.cc. cross_entropy.cc is the shortest example.
#pragma once

#include <memory>
#include <vector>

#include "worker/toolkit/train/export/export_inputs.h"
#include "worker/toolkit/train/inference/search_inputs.h"
#include "worker/toolkit/train/losses/objective.h"
#include "worker/toolkit/train/model/description.h"
#include "worker/toolkit/train/topologies/topology.h"

namespace cairn::train {

struct LossType {
  LossLayout layout;
  // Makes what a training minimises. Most objectives derive from SequenceObjective.
  std::unique_ptr<Objective> (*objective)(const Model& model);

  // The rest may be null. Without the next three, `recognize` and `align` refuse such a model.

  // These two are for `recognize`. One finds the words of each sequence, and the other says which
  // options that search takes.
  std::vector<recognition::Heard> (*search)(const SearchInputs& inputs) = nullptr;
  recognition::SearchAbilities (*search_abilities)(const Description& description) = nullptr;
  // For `align`: the paths through the outputs that spell a transcript.
  Topology (*topology)(const Description& description) = nullptr;
  // For `onnx_export`: writes and checks the files that `search` or sherpa-onnx needs beside that
  // of the main graph.
  absl::StatusOr<ExportedFunctions> (*export_functions)(const ExportInputs& inputs) = nullptr;
};

const LossType& LossTypeOf(const Description& description);

}  // namespace cairn::train
