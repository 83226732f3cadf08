// What sherpa-onnx asks of a model's features and labels.
#pragma once

#include "worker/toolkit/train/losses/loss_type.h"

namespace cairn::train {

// Writes tokens.txt: each output's text and its number in an export, where the blank is 0. A "▁" at
// the start stands for a space.
absl::Status WriteTokens(const Description& description);

// The arguments with which it computes the model's own features. If it cannot do that, would
// misread a token, or the job was told another type of model, the error says what to change.
absl::StatusOr<Json> SherpaArguments(const ExportInputs& inputs);

// Writes a CTC model's files for it, if the job asks for them.
absl::StatusOr<ExportedFunctions> ExportCtcForSherpa(const ExportInputs& inputs);

}  // namespace cairn::train
