// Several datasets as one, whose sequences are theirs in a row.
#pragma once

#include <memory>
#include <vector>

#include "worker/toolkit/data/sets/targets.h"

namespace cairn::data {

struct JoinedPart {
  const Dataset* dataset;
  const Targets* classes = nullptr;  // If its labels are classes; they must not be framewise.
};

// The parts must be of one type, and outlive the result. One may be listed several times. The
// result's stream of classes, whatever it is called, holds each part's `classes`.
std::unique_ptr<Dataset> Join(std::vector<JoinedPart> parts);

}  // namespace cairn::data
