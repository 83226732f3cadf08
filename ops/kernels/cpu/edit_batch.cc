#include "ops/kernels/edit_batch.h"

#include <utility>
#include <vector>

#include "ops/kernels/edit_distance.h"
#include "ops/kernels/parallel.h"

namespace cairn::ops {
namespace {

Symbols SequenceOf(const PaddedSymbols& padded, int64_t index) {
  return {padded.symbols + index * padded.width, static_cast<size_t>(padded.lengths[index])};
}

}  // namespace

void EditDistances(const EditPairs& pairs, EditResult kind, int32_t* results) {
  const int64_t row_size = pairs.b.width + 1;
  const int64_t cycles = 500 + pairs.a.width * (10 + row_size / 12);
  ParallelRanges(pairs.batch, cycles, [&](int64_t begin, int64_t end) {
    std::vector<int32_t> scratch(kind == EditResult::kOptimalCompletion ? row_size : 0);
    for (int64_t i = begin; i < end; ++i) {
      const Symbols a = SequenceOf(pairs.a, i);
      const Symbols b = SequenceOf(pairs.b, i);
      if (kind == EditResult::kDistance) {
        results[i] = EditDistance(a, b);
      } else if (kind == EditResult::kOptimalCompletion) {
        EditDistanceRow(a, b, scratch.data());
        results[i] = *std::min_element(scratch.data(), scratch.data() + b.size() + 1);
      } else {
        int32_t* row = results + i * row_size;
        EditDistanceRow(a, b, row);
        std::fill(row + b.size() + 1, row + row_size, row[b.size()]);
      }
    }
  });
}

void ReduceNextEditRows(const EditStep& step, const EditCandidates& candidates, int32_t* results) {
  ParallelRanges(
      step.batch, 30 * (step.b.width + candidates.count), [&](int64_t begin, int64_t end) {
        std::vector<std::pair<int32_t, int64_t>>
            matches;  // A symbol of b, and what matching it gives.
        for (int64_t i = begin; i < end; ++i) {
          const NextRowCosts costs(step, candidates, i);
          const Symbols b = SequenceOf(step.b, i);
          matches.clear();
          for (int64_t j = 0; j < std::ssize(b); ++j) {
            if (costs.Matching(j) < costs.without_match)
              matches.emplace_back(b[j], costs.Matching(j));
          }
          std::ranges::sort(matches);
          for (int64_t n = 0; n < candidates.count; ++n) {
            const int32_t symbol = step.symbols[i * step.symbols_stride + n];
            const auto match = std::ranges::lower_bound(matches, std::pair(symbol, INT64_MIN));
            int64_t cost = costs.without_match;
            if (match != matches.end() && match->first == symbol) cost = match->second;
            if (symbol == candidates.blank || (step.ended && step.ended[i])) cost = costs.unchanged;
            results[i * candidates.count + n] = cost;
          }
        }
      });
}

}  // namespace cairn::ops
