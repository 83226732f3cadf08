// The `labels` parameter, where it does not depend on the data.
#pragma once

#include "proto/params/labels.h"
#include "worker/toolkit/data/vocabulary.h"

namespace cairn::data {

// Nothing for labels that are collected from a text or are class indices.
absl::StatusOr<std::optional<Vocabulary>> ReadGivenLabels(const params::Labels& labels);

}  // namespace cairn::data
