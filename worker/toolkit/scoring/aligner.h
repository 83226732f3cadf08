// Exact alignments, also of hours of speech in one piece.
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

// The cheapest alignment of any path through one with any through the other. Ties are broken as
// sclite breaks them.
std::vector<AlignedArcs> Align(const Network& reference, const Network& hypothesis, Costs costs);

// The counts of ops::CountEdits, from the corridor alone.
ops::EditCounts CountFewestEdits(std::span<const int32_t> reference,
                                 std::span<const int32_t> hypothesis);

}  // namespace cairn::scoring
