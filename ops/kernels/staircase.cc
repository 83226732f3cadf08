#include "ops/kernels/staircase.h"

#include <algorithm>

#include "ops/kernels/require.h"

namespace cairn::ops {
namespace {

// The farthest state that state i leads to.
int64_t Farthest(const Staircase& staircase, int64_t i) {
  int64_t reach = staircase.max_skip;
  if (staircase.end_max_skip > 0 && i + staircase.end_max_skip >= staircase.length) {
    reach = staircase.end_max_skip;
  }
  if (i == 0 && staircase.start_max_skip > 0) reach = staircase.start_max_skip;
  return reach > 0 ? std::min<int64_t>(staircase.length, i + reach) : staircase.length;
}

int64_t CountEdges(const std::vector<Staircase>& staircases) {
  int64_t count = 0;
  for (const Staircase& staircase : staircases) {
    Require(staircase.length >= 1, "seq_lens has the length ", staircase.length,
            " but a staircase needs at least 1");
    Require(std::min({staircase.max_skip, staircase.start_max_skip, staircase.end_max_skip}) >= 0,
            "max_skip, start_max_skip and end_max_skip must not be negative");
    for (int64_t i = 0; i < staircase.length; ++i) {
      const int64_t reach = Farthest(staircase, i) - i;
      count += staircase.with_loop + (i > 0 ? reach : reach * (reach + 1) / 2);
      Require(count < INT32_MAX / 2, "seq_lens gives more than 2^30 edges; set max_skip");
    }
  }
  return count;
}

}  // namespace

OwnedEdgeList BuildStaircases(const std::vector<Staircase>& staircases) {
  const int64_t count = CountEdges(staircases);
  const int64_t batch = std::ssize(staircases);
  OwnedEdgeList list{std::vector<int32_t>(4 * count), std::vector<float>(count),
                     std::vector<int32_t>(2 * batch)};
  for (int64_t b = 0, first = 0, e = 0; b < batch; ++b) {
    const Staircase& staircase = staircases[b];
    const auto add = [&](int64_t from, int64_t to, int64_t label) {
      list.edges[e] = first + from;
      list.edges[count + e] = first + to;
      list.edges[2 * count + e] = label;
      list.edges[3 * count + e++] = b;
    };
    for (int64_t i = 0; i < staircase.length; ++i) {
      if (staircase.with_loop) add(i, i, i);
      for (int64_t j = i + 1; j <= Farthest(staircase, i); ++j) {
        if (i > 0) add(i, j, i);
        // The first frame may emit any class that it passes over.
        const int64_t lowest = staircase.with_loop && j < staircase.length;
        for (int64_t k = 0; i == 0 && k < j; ++k) add(0, j, lowest + k);
      }
    }
    list.start_end_states[b] = first;
    list.start_end_states[batch + b] = first + staircase.length;
    first += staircase.length + 1;
  }
  return list;
}

}  // namespace cairn::ops
