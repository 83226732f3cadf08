// Splitting a corpus in two.
#pragma once

#include <vector>

#include "proto/params/corpus/corpus.h"
#include "storage/formats/utterances/utterance.h"

namespace cairn::tasks {

// Moves utterances from `utterances` to the result, and keeps the order of both. Fails if a side
// would be empty.
absl::StatusOr<std::vector<formats::Utterance>> HoldOut(
    const params::HoldOut& params, std::vector<formats::Utterance>& utterances);

}  // namespace cairn::tasks
