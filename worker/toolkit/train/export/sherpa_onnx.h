// What sherpa-onnx asks of a model's features and labels.
#pragma once

#include "worker/toolkit/train/export/export_inputs.h"

namespace cairn::train {

// Writes tokens.txt: each output's text and its number in an export, where the blank is 0. A "▁" at
// the start stands for a space.
absl::Status WriteTokens(const Description& description);

// The arguments that make sherpa-onnx compute the model's own features. It is an error, which says
// what to change, if sherpa-onnx cannot compute those or would misread a token, or if the job names
// another type of model.
absl::StatusOr<Json> SherpaArguments(const ExportInputs& inputs);

// Writes a CTC model's files for sherpa-onnx, if the job asks for them.
absl::StatusOr<ExportedFunctions> ExportCtcForSherpa(const ExportInputs& inputs);

}  // namespace cairn::train
