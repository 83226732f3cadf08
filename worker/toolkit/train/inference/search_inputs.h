// What a loss's search is given, to find the words of one batch.
#pragma once

#include <span>
#include <string>

#include "worker/toolkit/recognition/recognizer.h"
#include "worker/toolkit/train/model/model.h"
#include "worker/toolkit/train/model/onnx_model.h"

namespace cairn::train {

// A search treats long speech otherwise than short. It assumes frames of this length if the data
// does not say how long they last.
inline constexpr double kUsualFrameSeconds = 0.01;

struct SearchInputs {
  const Description& description;
  // The model is a checkpoint or an export, and the other of these two is null.
  const Model* model;
  const OnnxModel* exported;
  // What the model made of the batch, on the CPU. These are log probabilities less the scaled log
  // prior or, if the model has no output layer, its encoded frames.
  const ModelOutput& output;
  const recognition::Recognizer& recognizer;
  int threads;
  std::span<const double> seconds;   // Each sequence's duration.
  std::span<const std::string> ids;  // For messages.
  // Whether to warn when a limit such as max_length cuts a result short. A training turns this off,
  // since a model that has learnt little reaches the limits all the time.
  bool warns_of_limits = true;
};

}  // namespace cairn::train
