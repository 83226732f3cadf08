#include "worker/toolkit/scoring/aligner.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>
#include <utility>

namespace cairn::scoring {
namespace {

using Ranges = std::vector<ColumnRange>;

template <typename Cost>
struct Prices {
  Cost substitution;
  Cost gap;
  Cost optional_gap;
  Cost nothing;  // For passing an @.

  Cost Gap(const Network::Arc& arc) const {
    return !arc.is_word() ? nothing : arc.optional ? optional_gap : gap;
  }
  Cost Pairing(const Network::Arc& reference, const Network::Arc& hypothesis) const {
    return Match(reference, hypothesis) ? 0 : substitution;
  }
};

// sclite adds in single precision, and its rounding of the 0.001 decides some ties.
constexpr Prices<float> kSclitePrices = {4, 3, 2, 0.001F};
// One minimum orders by errors and then by substitutions.
constexpr double kErrorPrice = 1 << 26;
constexpr Prices<double> kFewestErrorPrices = {kErrorPrice + 1, kErrorPrice, 0, 0};

// The cheapest way to each pair of arcs, within given ranges. Rows are filled in blocks, and only
// those that later blocks need are kept, so memory follows the root of the rows' number.
template <typename Cost>
class CostTable {
 public:
  CostTable(const Network& reference, const Network& hypothesis, Prices<Cost> prices, Ranges ranges)
      : reference_(reference),
        hypothesis_(hypothesis),
        prices_(prices),
        ranges_(std::move(ranges)),
        block_(std::max(256, static_cast<int>(std::sqrt(reference.size())))),
        rows_(reference.size()),
        kept_(reference.size()),
        above_(hypothesis.size(), kFar),
        current_(hypothesis.size(), kFar) {
    for (int a = 1; a < reference.size(); ++a) {
      for (const int before : reference.Before(a))
        if (before / block_ != a / block_) kept_[before] = true;
    }
    for (const int end : reference.ends()) kept_[end] = true;
    for (int a = 0; a < reference.size(); a += block_) FillBlock(a / block_, hypothesis.size());
  }

  Cost cost() const { return Cheapest(reference_.ends(), hypothesis_.ends()).cost; }

  std::vector<AlignedArcs> TraceBack() && {
    std::vector<AlignedArcs> steps;
    for (Cell at = Cheapest(reference_.ends(), hypothesis_.ends()); at.a > 0 || at.b > 0;) {
      if (at.a / block_ != filled_) FillBlock(at.a / block_, at.b);
      const Network::Arc &right = reference_[at.a], &heard = hypothesis_[at.b];
      const Cell diagonal = Cheapest(reference_.Before(at.a), hypothesis_.Before(at.b));
      const Cell up = Cheapest(reference_.Before(at.a), {&at.b, 1});
      const Cell left = Cheapest({&at.a, 1}, hypothesis_.Before(at.b));
      const Cost paired = diagonal.cost + prices_.Pairing(right, heard);
      const Cost deleted = up.cost + prices_.Gap(right), inserted = left.cost + prices_.Gap(heard);
      const Cell from = paired <= std::min(deleted, inserted) ? diagonal
                        : deleted < inserted                  ? up
                                                              : left;
      const AlignedArcs step = {from.a != at.a && right.is_word() ? at.a : 0,
                                from.b != at.b && heard.is_word() ? at.b : 0};
      if (step.reference > 0 || step.hypothesis > 0) steps.push_back(step);
      at = from;
    }
    std::ranges::reverse(steps);
    return steps;
  }

 private:
  static constexpr Cost kFar = std::numeric_limits<Cost>::infinity();

  struct Cell {
    int32_t a = 0;
    int32_t b = 0;
    Cost cost = kFar;
  };

  // The first of the cheapest.
  Cell Cheapest(std::span<const int32_t> rows, std::span<const int32_t> columns) const {
    Cell best;
    for (const int32_t a : rows) {
      for (const int32_t b : columns) {
        const size_t place = b - ranges_[a].first;
        if (place < rows_[a].size() && rows_[a][place] < best.cost) best = {a, b, rows_[a][place]};
      }
    }
    return best;
  }

  // A path that is traced back needs no column past `last_column` any more.
  void FillBlock(int block, int last_column) {
    const auto rows_of = [&](int number) {
      return std::views::iota(number * block_, std::min((number + 1) * block_, reference_.size()));
    };
    for (const int a : rows_of(filled_))
      if (!kept_[a]) rows_[a] = std::vector<Cost>();
    filled_ = block;
    for (const int a : rows_of(block)) FillRow(a, std::min(last_column, ranges_[a].last));
  }

  void FillRow(int a, int last) {
    const int first = ranges_[a].first;
    if (last < first) return;
    for (const int before : reference_.Before(a)) {
      Cost* above = above_.data() + ranges_[before].first;
      const std::vector<Cost>& row = rows_[before];
      for (size_t j = 0; j < row.size(); ++j) above[j] = std::min(above[j], row[j]);
    }
    const Network::Arc right = reference_[a];
    const Prices<Cost> prices = prices_;
    const Cost deletion = prices.Gap(right);
    for (int b = first; b <= last; ++b) {
      const Network::Arc& heard = hypothesis_[b];
      const Cost pairing = prices.Pairing(right, heard), insertion = prices.Gap(heard);
      Cost best = a == 0 && b == 0 ? 0 : above_[b] + deletion;
      for (const int before : hypothesis_.Before(b))
        best = std::min(std::min(best, above_[before] + pairing), current_[before] + insertion);
      current_[b] = best;
    }
    rows_[a].assign(current_.begin() + first, current_.begin() + last + 1);
    std::fill(current_.begin() + first, current_.begin() + last + 1, kFar);
    for (const int before : reference_.Before(a))
      std::fill_n(above_.begin() + ranges_[before].first, rows_[before].size(), kFar);
  }

  const Network& reference_;
  const Network& hypothesis_;
  const Prices<Cost> prices_;
  const Ranges ranges_;
  const int block_;
  int filled_ = 0;  // The block whose rows are all there.
  std::vector<std::vector<Cost>> rows_;
  std::vector<bool> kept_;
  std::vector<Cost> above_, current_;  // Whole rows, which hold kFar between uses.
};

// How many words a path has up to and with an arc, and after it. The fewest leave out those that
// are optional.
struct Reach {
  int fewest_before = 0;
  int most_before = 0;
  int fewest_after = 0;
  int most_after = 0;
};

std::vector<Reach> Reaches(const Network& network) {
  constexpr int kMany = std::numeric_limits<int>::max() / 4;
  std::vector<Reach> reaches(network.size(), {kMany, 0, kMany, 0});
  const auto most = [&](int arc) { return network[arc].is_word() ? 1 : 0; };
  const auto fewest = [&](int arc) { return network[arc].optional ? 0 : most(arc); };
  reaches[0].fewest_before = 0;
  for (int arc = 1; arc < network.size(); ++arc) {
    Reach& own = reaches[arc];
    for (const int before : network.Before(arc)) {
      own.fewest_before = std::min(own.fewest_before, reaches[before].fewest_before + fewest(arc));
      own.most_before = std::max(own.most_before, reaches[before].most_before + most(arc));
    }
  }
  for (const int end : network.ends()) reaches[end].fewest_after = 0;
  for (int arc = network.size() - 1; arc > 0; --arc) {
    for (const int before : network.Before(arc)) {
      Reach& other = reaches[before];
      other.fewest_after = std::min(other.fewest_after, reaches[arc].fewest_after + fewest(arc));
      other.most_after = std::max(other.most_after, reaches[arc].most_after + most(arc));
    }
  }
  return reaches;
}

// The cells through which a path with at most `gaps` full insertions and deletions can go.
Ranges BandOf(const Network& reference, const Network& hypothesis, int gaps) {
  // Loosened until each bound runs one way along the columns, so that halving finds the ends.
  std::vector<Reach> columns = Reaches(hypothesis);
  for (size_t b = 1, back = columns.size() - 2; b < columns.size(); ++b, --back) {
    Reach &own = columns[b], &earlier = columns[back];
    own.most_before = std::max(own.most_before, columns[b - 1].most_before);
    own.fewest_after = std::min(own.fewest_after, columns[b - 1].fewest_after);
    earlier.fewest_before = std::min(earlier.fewest_before, columns[back + 1].fewest_before);
    earlier.most_after = std::max(earlier.most_after, columns[back + 1].most_after);
  }
  const auto is_too_far_ahead = [gaps](const Reach& one, const Reach& other) {
    return std::max(0, one.fewest_before - other.most_before) +
               std::max(0, other.fewest_after - one.most_after) >
           gaps;
  };
  Ranges ranges;
  for (const Reach& row : Reaches(reference)) {
    const auto first = std::ranges::partition_point(
        columns, [&](const Reach& column) { return is_too_far_ahead(row, column); });
    const auto end = std::ranges::partition_point(
        columns, [&](const Reach& column) { return !is_too_far_ahead(column, row); });
    ranges.push_back({static_cast<int32_t>(first - columns.begin()),
                      static_cast<int32_t>(end - columns.begin()) - 1});
  }
  return ranges;
}

template <typename Cost>
std::vector<AlignedArcs> AlignAt(const Network& reference, const Network& hypothesis, Costs costs,
                                 Prices<Cost> prices) {
  if (reference.is_plain() && hypothesis.is_plain()) {
    Ranges corridor = FindCorridor(reference.Symbols(), hypothesis.Symbols(), costs);
    return CostTable(reference, hypothesis, prices, std::move(corridor)).TraceBack();
  }
  // A band is wide enough once a path that leaves it would cost more than the best within it.
  Cost before = std::numeric_limits<Cost>::infinity();
  for (int gaps = 64;;) {
    CostTable table(reference, hypothesis, prices, BandOf(reference, hypothesis, gaps));
    const Cost cost = table.cost();
    const double enough = std::floor(static_cast<double>(cost) / prices.gap);
    if (enough <= gaps) return std::move(table).TraceBack();
    // If widening has gained nothing, this path is likely the best, and it remains to prove that.
    const bool is_settled = std::isfinite(cost) && cost == before;
    gaps = static_cast<int>(is_settled || enough < 8.0 * gaps ? enough : 4.0 * gaps);
    before = cost;
  }
}

}  // namespace

std::vector<AlignedArcs> Align(const Network& reference, const Network& hypothesis, Costs costs) {
  return costs == Costs::kSclite ? AlignAt(reference, hypothesis, costs, kSclitePrices)
                                 : AlignAt(reference, hypothesis, costs, kFewestErrorPrices);
}

ops::EditCounts CountFewestEdits(std::span<const int32_t> reference,
                                 std::span<const int32_t> hypothesis) {
  constexpr size_t kFewCells = 1 << 14;
  if (reference.size() * hypothesis.size() <= kFewCells)
    return ops::CountEdits(reference, hypothesis);
  const Ranges corridor = FindCorridor(reference, hypothesis, Costs::kFewestErrors);
  // Errors are in a cost's upper half and substitutions in its lower. Both ends of the corridor
  // only move right, so one row serves, which is still unreached past the end.
  constexpr int64_t kError = int64_t{1} << 32, kUnreached = int64_t{1} << 62;
  std::vector<int64_t> row(hypothesis.size() + 1, kUnreached);
  for (int j = 0; j <= corridor[0].last; ++j) row[j] = j * kError;
  for (size_t i = 1; i < corridor.size(); ++i) {
    const auto [first, last] = corridor[i];
    int64_t diagonal = first > corridor[i - 1].first ? row[first - 1] : kUnreached;
    int64_t left = kUnreached;
    for (int j = first; j <= last; ++j) {
      if (j == 0 || reference[i - 1] != hypothesis[j - 1]) diagonal += kError + 1;
      left = std::min(std::min(diagonal, row[j] + kError), left + kError);
      diagonal = std::exchange(row[j], left);
    }
  }
  ops::EditCounts edits = {.substitutions = row.back() % kError};
  const int64_t gaps = row.back() / kError - edits.substitutions;
  edits.insertions = (gaps + std::ssize(hypothesis) - std::ssize(reference)) / 2;
  edits.deletions = gaps - edits.insertions;
  return edits;
}

}  // namespace cairn::scoring
