// Aligns a reference with a hypothesis. The result is exact, also for hours of speech in one piece.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ops/kernels/edit_distance.h"
#include "worker/toolkit/scoring/corridor.h"
#include "worker/toolkit/scoring/network.h"

namespace cairn::scoring {

// The arcs of two words. One of them is 0 in an insertion or a deletion.
struct AlignedArcs {
  int32_t reference;
  int32_t hypothesis;
};

// The cheapest alignment of any path through the reference with any path through the hypothesis.
// Ties are broken as sclite breaks them.
std::vector<AlignedArcs> Align(const Network& reference, const Network& hypothesis, Costs costs);

// The same counts as ops::CountEdits gives, but quicker for long texts, since it looks only at
// their corridor (corridor.h).
ops::EditCounts CountFewestEdits(std::span<const int32_t> reference,
                                 std::span<const int32_t> hypothesis);

}  // namespace cairn::scoring
