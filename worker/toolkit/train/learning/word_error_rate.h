// A model's word error rate during its training.
#pragma once

#include <functional>
#include <optional>

#include "worker/toolkit/recognition/recognizer.h"
#include "worker/toolkit/scoring/transcripts.h"
#include "worker/toolkit/train/device/gang.h"
#include "worker/toolkit/train/model/model.h"

namespace cairn::train {

// Each sequence's id and transcript. Fails if they could not give an error rate, and then names the
// `remedy`.
absl::StatusOr<scoring::Transcripts> ReadReferences(const data::Dataset& dataset,
                                                    std::string_view remedy);

absl::StatusOr<std::unique_ptr<const recognition::Recognizer>> GreedyRecognizer(
    const Description& description);

// The rate in percent, exactly as a greedy `recognize` of these weights and then `score` would give
// it. The ranks take turns with whole batches, which are those of `recognize`, since a batch's
// make-up changes results by rounding.
// Gives nothing if a rank was asked to stop.
absl::StatusOr<std::optional<double>> MeasureWordErrorRate(
    const Model& model, const data::Dataset& dataset, const scoring::Transcripts& references,
    Gang& gang, const std::function<absl::Status()>& after_batch);

}  // namespace cairn::train
