#include "ops/kernels/edit_distance.h"

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

namespace cairn::ops {
namespace {

// The table is filled in strips of up to kStripWords * 64 columns, whose state fits in registers.
constexpr size_t kStripWords = 4;
constexpr size_t kStripColumns = 64 * kStripWords;

// For each symbol, the columns of one strip that hold it.
class MatchTable {
 public:
  using Bits = std::array<uint64_t, kStripWords>;

  explicit MatchTable(Symbols columns) {
    bits_[0] = {};
    uint16_t used = 0;
    for (size_t j = 0; j < columns.size(); ++j) {
      uint16_t& entry = slots_[Find(columns[j])];
      if (entry == 0) {
        entry = ++used;
        symbols_[entry] = columns[j];
        bits_[entry] = {};
      }
      bits_[entry][j / 64] |= uint64_t{1} << (j % 64);
    }
  }

  const Bits& operator[](int32_t symbol) const { return bits_[slots_[Find(symbol)]]; }

 private:
  static constexpr int kSlotBits = 11;
  static constexpr uint32_t kSlots = 1 << kSlotBits;

  // Fibonacci hashing spreads a run of small ids without a collision.
  uint32_t Find(int32_t symbol) const {
    uint32_t slot = static_cast<uint32_t>(symbol) * 0x9E3779B1U >> (32 - kSlotBits);
    while (symbols_[slots_[slot]] != symbol && slots_[slot] != 0) slot = (slot + 1) % kSlots;
    return slot;
  }

  std::array<uint16_t, kSlots> slots_{};  // Entry 0 stands for every absent symbol.
  std::array<int32_t, kStripColumns + 1> symbols_{};
  std::array<Bits, kStripColumns + 1> bits_;
};

// Where the last row of a strip rises and falls by one from its left neighbour.
struct RowSlopes {
  MatchTable::Bits rises{};
  MatchTable::Bits falls{};
};

// Myers' algorithm in Hyyro's form. border[i] holds the step from row i to row i + 1 along the
// strip's left edge (bit 0: up by one, bit 1: down by one), and receives that of its right edge.
template <size_t kWords, bool kHasBorder>
RowSlopes FillStrip(Symbols a, const MatchTable& matches, uint8_t* border) {
  RowSlopes slopes;
  slopes.rises.fill(~uint64_t{0});
  for (size_t i = 0; i < a.size(); ++i) {
    const MatchTable::Bits& match = matches[a[i]];
    uint64_t up_carry = kHasBorder ? border[i] & 1 : 1;
    uint64_t down_carry = kHasBorder ? border[i] >> 1 : 0;
#pragma GCC unroll 4
    for (size_t w = 0; w < kWords; ++w) {
      const uint64_t rises = slopes.rises[w];
      const uint64_t falls = slopes.falls[w];
      const uint64_t free_step = match[w] | down_carry;
      const uint64_t same_as_diagonal = (((free_step & rises) + rises) ^ rises) | free_step | falls;
      const uint64_t up = falls | ~(same_as_diagonal | rises);
      const uint64_t down = same_as_diagonal & rises;
      const uint64_t left_up = 2 * up + up_carry;
      const uint64_t left_down = 2 * down + down_carry;
      up_carry = up >> 63;
      down_carry = down >> 63;
      slopes.rises[w] = left_down | ~(same_as_diagonal | left_up);
      slopes.falls[w] = left_up & same_as_diagonal;
    }
    if (kHasBorder) border[i] = up_carry | down_carry << 1;
  }
  return slopes;
}

// Calls visit(rises, falls, columns) for each word of the table's last row, from the left.
template <typename Visit>
void VisitLastRow(Symbols a, Symbols b, Visit visit) {
  static constexpr std::array kFillOnlyStrip = {FillStrip<1, false>, FillStrip<2, false>,
                                                FillStrip<3, false>, FillStrip<4, false>};
  const bool many_strips = b.size() > kStripColumns;
  std::vector<uint8_t> border(many_strips ? a.size() : 0, 1);
  for (size_t first = 0; first < b.size(); first += kStripColumns) {
    const Symbols strip = b.subspan(first, std::min(kStripColumns, b.size() - first));
    const size_t words = (strip.size() + 63) / 64;
    const auto fill = many_strips ? FillStrip<kStripWords, true> : kFillOnlyStrip[words - 1];
    const RowSlopes slopes = fill(a, MatchTable(strip), border.data());
    for (size_t w = 0; w < words; ++w) {
      visit(slopes.rises[w], slopes.falls[w], std::min<size_t>(64, strip.size() - 64 * w));
    }
  }
}

void DropCommonEnds(Symbols& a, Symbols& b) {
  const size_t prefix = std::ranges::mismatch(a, b).in1 - a.begin();
  a = a.subspan(prefix);
  b = b.subspan(prefix);
  const size_t suffix =
      std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin();
  a = a.first(a.size() - suffix);
  b = b.first(b.size() - suffix);
}

}  // namespace

int64_t EditDistance(Symbols a, Symbols b) {
  DropCommonEnds(a, b);
  int64_t distance = std::ssize(a);
  VisitLastRow(a, b, [&](uint64_t rises, uint64_t falls, size_t columns) {
    distance += std::popcount(rises << (64 - columns)) - std::popcount(falls << (64 - columns));
  });
  return distance;
}

void EditDistanceRow(Symbols a, Symbols b, int32_t* row) {
  *row = static_cast<int32_t>(a.size());
  VisitLastRow(a, b, [&](uint64_t rises, uint64_t falls, size_t columns) {
    for (size_t j = 0; j < columns; ++j, ++row) {
      row[1] = row[0] + static_cast<int32_t>(rises >> j & 1) - static_cast<int32_t>(falls >> j & 1);
    }
  });
}

EditCounts CountEdits(Symbols reference, Symbols hypothesis) {
  DropCommonEnds(reference, hypothesis);
  // A cost holds errors in its upper half and substitutions in its lower, so one minimum orders by
  // both. The other two counts follow from the lengths, and no trace-back table is needed.
  constexpr int64_t kGap = int64_t{1} << 32;
  constexpr int64_t kSubstitution = kGap + 1;
  std::vector<int64_t> row(hypothesis.size() + 1);
  for (int64_t j = 0; j < std::ssize(row); ++j) row[j] = j * kGap;
  for (const int32_t symbol : reference) {
    int64_t diagonal = row[0];
    row[0] += kGap;
    for (size_t j = 1; j < row.size(); ++j) {
      const int64_t aligned = diagonal + (symbol == hypothesis[j - 1] ? 0 : kSubstitution);
      diagonal = row[j];
      row[j] = std::min(std::min(aligned, diagonal + kGap), row[j - 1] + kGap);
    }
  }
  const int64_t substitutions = row.back() % kGap;
  const int64_t gaps = row.back() / kGap - substitutions;
  const int64_t surplus = std::ssize(hypothesis) - std::ssize(reference);
  return {.substitutions = substitutions,
          .insertions = (gaps + surplus) / 2,
          .deletions = (gaps - surplus) / 2};
}

}  // namespace cairn::ops
