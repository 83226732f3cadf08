// Searching the scores that `forward` has stored, which needs no model.
#pragma once

#include <optional>

#include "proto/params/speech/recognize.h"
#include "worker/toolkit/data/dataset.h"
#include "worker/toolkit/job/job.h"
#include "worker/toolkit/recognition/language_models.h"

namespace cairn::recognition {

// JSON that is stored with the scores, so that a later search can write a ctm file: each
// utterance's origin and duration.
absl::StatusOr<std::string> DescribeUtterances(const data::Dataset& dataset);

// The time from one of the data's frames to the next. `known` is what the data says, and `given` is
// the job's parameter; giving both is an error.
absl::StatusOr<std::optional<double>> FrameSeconds(std::optional<double> known,
                                                   std::optional<double> given);

// The logarithm of each output's mean probability in a file of scores, times `scale`; empty if that
// is 0. The file must be of a model with these labels and so many outputs.
absl::StatusOr<std::vector<float>> ScaledPrior(const fs::path& path, double scale,
                                               const data::Vocabulary& labels, int64_t outputs);

absl::Status RecognizeStoredScores(job::Job& job, const params::Recognize& params,
                                   const NeuralLmLoader& load_neural);

}  // namespace cairn::recognition
