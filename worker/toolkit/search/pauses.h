// Where long speech may be cut without cutting a word.
#pragma once

#include <cstdint>
#include <vector>

#include "worker/toolkit/search/frame_search.h"

namespace cairn::search {

// The ends of parts of at most `longest` frames. Each cut is in the middle of the longest run of
// CTC's blanks that leaves the part at least a third of that.
std::vector<int64_t> CutAtPauses(const FrameScores& scores, int32_t blank, int64_t longest);

}  // namespace cairn::search
