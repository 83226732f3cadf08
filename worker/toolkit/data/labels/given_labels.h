// Reads the `labels` parameter for the types whose labels come from files or lists, and not from
// the training data.
#pragma once

#include "proto/params/parts/labels.h"
#include "worker/toolkit/data/labels/vocabulary.h"

namespace cairn::data {

// Nothing for labels that are collected from a text or are class indices.
absl::StatusOr<std::optional<Vocabulary>> ReadGivenLabels(const params::Labels& labels);

}  // namespace cairn::data
