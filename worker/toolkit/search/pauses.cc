#include "worker/toolkit/search/pauses.h"

#include <algorithm>

namespace cairn::search {

std::vector<int64_t> CutAtPauses(const FrameScores& scores, int32_t blank, int64_t longest) {
  longest = std::max<int64_t>(longest, 1);
  std::vector<int64_t> ends;
  for (int64_t start = 0; scores.frames() - start > longest; start = ends.back()) {
    int64_t cut = start + longest, run = 0, longest_run = 0;
    for (int64_t frame = start + longest / 3; frame < start + longest; ++frame) {
      run = scores[frame][blank] == std::ranges::max(scores[frame]) ? run + 1 : 0;
      if (run <= longest_run) continue;
      longest_run = run;
      cut = frame + 1 - run / 2;
    }
    ends.push_back(cut);
  }
  ends.push_back(scores.frames());
  return ends;
}

}  // namespace cairn::search
