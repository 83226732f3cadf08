// The cheapest alignment is the one with the highest gain, where a substitution gains 1 and a match
// gains 2 under equal costs or 3 under sclite's. That gain is the length of the longest common
// subsequence once each symbol x is spelt "$x" or "$xx" (Tiskin's blow-up), which has a
// bit-parallel form. Hirschberg's halving then follows the leftmost and the rightmost best path.
#include "worker/toolkit/scoring/corridor.h"

#include <algorithm>
#include <array>

namespace cairn::scoring {
namespace {

using Sequence = std::span<const int32_t>;

// The table is filled in strips of columns, whose state fits in registers.
constexpr int kStripWords = 4;
using StripBits = std::array<uint64_t, kStripWords>;

// One row of a strip. `flat` has a 0 where the gain rises from one column to the next. The carry
// says whether it rises from the row above, at the strip's left edge and then at its right.
inline uint64_t AdvanceStrip(StripBits& flat, const StripBits& matches, uint64_t carry_in) {
  StripBits taken, sum;
  unsigned long long carry = carry_in;  // NOLINT(google-runtime-int): the builtin's type.
#pragma GCC unroll 4
  for (int w = 0; w < kStripWords; ++w) taken[w] = flat[w] & matches[w];
#pragma GCC unroll 4
  for (int w = 0; w < kStripWords; ++w) sum[w] = __builtin_addcll(flat[w], taken[w], carry, &carry);
#pragma GCC unroll 4
  for (int w = 0; w < kStripWords; ++w) flat[w] = sum[w] | (flat[w] ^ taken[w]);
  return carry;
}

template <int kMatchGain>
class CorridorFinder {
 public:
  CorridorFinder(Sequence rows, Sequence columns)
      : rows_(rows),
        columns_(columns),
        rows_backwards_(rows.rbegin(), rows.rend()),
        columns_backwards_(columns.rbegin(), columns.rend()),
        slot_of_symbol_(1 + std::max(std::ranges::max(rows), std::ranges::max(columns))),
        corridor_(rows.size() + 1, {static_cast<int32_t>(columns.size()), 0}) {}

  std::vector<ColumnRange> Find() && {
    const Box whole = {0, static_cast<int>(rows_.size()), 0, static_cast<int>(columns_.size())};
    // The gain of any alignment bounds the band. Narrow bands find a good one cheaply.
    int gain = 0;
    for (int slack = 64; 2 * slack < whole.Slack(gain); slack *= 4) {
      const int found = LastRow(rows_, columns_, whole.BandWith(slack)).back();
      if (found <= gain) break;
      gain = found;
    }
    Follow(whole, gain, /*leftmost=*/true, /*rightmost=*/true);
    return std::move(corridor_);
  }

 private:
  static constexpr int kStripColumns = 64 * kStripWords / kMatchGain;

  // How far a path may stray from the diagonal through the first corner.
  struct Band {
    int left;
    int right;
  };

  struct Box {
    int top, bottom, left, right;

    int height() const { return bottom - top; }
    int width() const { return right - left; }
    // The most symbols of the shorter side that an alignment with this gain leaves unpaired.
    int Slack(int gain) const { return std::min(height(), width()) - gain / kMatchGain; }
    Band BandWith(int slack) const {
      return {slack + std::max(0, height() - width()), slack + std::max(0, width() - height())};
    }
  };

  static void Set(StripBits& bits, int place) { bits[place / 64] |= uint64_t{1} << place % 64; }

  // The gain of `rows` with each prefix of `columns`. It is exact if a best path keeps within the
  // band, and otherwise that of some path.
  std::vector<int> LastRow(Sequence rows, Sequence columns, Band band) {
    const int height = static_cast<int>(rows.size()), width = static_cast<int>(columns.size());
    std::vector<uint8_t> carries(height);
    std::vector<int> gains = {0};
    gains.reserve(width + 1);
    std::vector<StripBits> matches;  // Slot 0 is for the symbols that the strip lacks.
    for (int first = 0; first < width; first += kStripColumns) {
      const Sequence strip = columns.subspan(first, std::min(kStripColumns, width - first));
      const int size = static_cast<int>(strip.size());
      StripBits dollars = {}, flat;
      matches.assign(1, {});
      for (int j = 0; j < size; ++j) {
        uint16_t& slot = slot_of_symbol_[strip[j]];
        if (slot == 0) {
          slot = matches.size();
          matches.emplace_back();
        }
        Set(dollars, j * kMatchGain);
        for (int k = 1; k < kMatchGain; ++k) Set(matches[slot], j * kMatchGain + k);
      }
      flat.fill(~uint64_t{0});
      const int end = std::min(height, first + size + band.left);
      for (int i = std::max(0, first - band.right); i < end; ++i) {
        const StripBits& same = matches[slot_of_symbol_[rows[i]]];
        const uint64_t in = carries[i];
        uint64_t out = AdvanceStrip(flat, dollars, in & 1);
        for (int k = 1; k < kMatchGain; ++k) out |= AdvanceStrip(flat, same, in >> k & 1) << k;
        carries[i] = out;
      }
      const StripBits last = flat;
      for (int j = 0, place = 0; j < size; ++j) {
        slot_of_symbol_[strip[j]] = 0;
        int gain = gains.back();
        for (int k = 0; k < kMatchGain; ++k, ++place) gain += ~last[place / 64] >> place % 64 & 1;
        gains.push_back(gain);
      }
    }
    return gains;
  }

  // Widens the corridor by one or both of the outermost best paths through `box`, which gain at
  // least `gain`.
  void Follow(const Box& box, int gain, bool leftmost, bool rightmost) {
    constexpr int kSmall = 32;
    if (box.height() <= kSmall || box.width() <= kSmall) {
      for (int i = box.top; i <= box.bottom; ++i) {
        corridor_[i] = {std::min(corridor_[i].first, box.left),
                        std::max(corridor_[i].last, box.right)};
      }
      return;
    }
    const int middle = box.top + box.height() / 2, width = box.width();
    const Band band = box.BandWith(box.Slack(gain));
    const std::vector<int> above =
        LastRow(rows_.subspan(box.top, middle - box.top), columns_.subspan(box.left, width), band);
    const std::vector<int> below =
        LastRow(Sequence(rows_backwards_).subspan(rows_.size() - box.bottom, box.bottom - middle),
                Sequence(columns_backwards_).subspan(columns_.size() - box.right, width), band);
    const auto total = [&](int j) { return above[j] + below[width - j]; };
    int low = 0, high = 0;
    for (int j = 1; j <= width; ++j) {
      if (total(j) > total(low)) low = j;
      if (total(j) == total(low)) high = j;
    }
    const auto split_at = [&](int j, bool left, bool right) {
      Follow({box.top, middle, box.left, box.left + j}, above[j], left, right);
      Follow({middle, box.bottom, box.left + j, box.right}, below[width - j], left, right);
    };
    if (low == high) {
      split_at(low, leftmost, rightmost);
      return;
    }
    if (leftmost) split_at(low, true, false);
    if (rightmost) split_at(high, false, true);
  }

  const Sequence rows_, columns_;
  const std::vector<int32_t> rows_backwards_, columns_backwards_;
  std::vector<uint16_t> slot_of_symbol_;  // In the current strip's matches.
  std::vector<ColumnRange> corridor_;
};

}  // namespace

std::vector<ColumnRange> FindCorridor(Sequence rows, Sequence columns, Costs costs) {
  constexpr size_t kShort = 64;
  if (rows.size() <= kShort || columns.size() <= kShort)
    return std::vector<ColumnRange>(rows.size() + 1, {0, static_cast<int32_t>(columns.size())});
  return costs == Costs::kSclite ? CorridorFinder<3>(rows, columns).Find()
                                 : CorridorFinder<2>(rows, columns).Find();
}

}  // namespace cairn::scoring
