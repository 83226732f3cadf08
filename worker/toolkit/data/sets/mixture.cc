#include "worker/toolkit/data/sets/mixture.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "worker/toolkit/data/random.h"

namespace cairn::data {
namespace {

// In millionths, so that every machine cuts the same windows.
constexpr int64_t kWholeWeight = 1'000'000;

int64_t Millionths(const Mixture::Set& set) {
  return set.weight > 0 ? std::max<int64_t>(std::llround(set.weight * kWholeWeight), 1) : 0;
}

int64_t Copies(const Mixture::Set& set) {
  return (Millionths(set) + kWholeWeight - 1) / kWholeWeight;
}

// How many pieces the weight's fraction has added to so many passes.
int64_t DrawnByFraction(const Mixture::Set& set, int64_t passes) {
  const int64_t each = Millionths(set) % kWholeWeight * std::ssize(*set.pieces);
  return each / kWholeWeight * passes + each % kWholeWeight * passes / kWholeWeight;
}

}  // namespace

absl::StatusOr<Mixture> Mixture::Create(std::vector<Set> sets) {
  Mixture mixture;
  mixture.sets_ = std::move(sets);
  if (mixture.least_pieces() == 0)
    return Invalid("with these weights an epoch has no sequence; raise them");
  std::vector<JoinedPart> parts;
  for (const Set& set : mixture.sets_) parts.insert(parts.end(), Copies(set), set.part);
  mixture.dataset_ = Join(std::move(parts));
  if (mixture.dataset_->size() > INT32_MAX)
    return Invalid("with these weights there are more than ", INT32_MAX, " sequences; lower them");
  return mixture;
}

int64_t Mixture::least_pieces() const {
  int64_t count = 0;
  for (const Set& set : sets_) count += Millionths(set) * std::ssize(*set.pieces) / kWholeWeight;
  return count;
}

std::vector<Piece> Mixture::Draw(int64_t seed, int64_t pass) const {
  std::vector<Piece> drawn;
  drawn.reserve(least_pieces() + sets_.size());
  int64_t first_sequence = 0;  // Of the copy that is being drawn from.
  const auto add = [&](const Piece& piece) {
    drawn.emplace_back(piece).sequence += static_cast<int32_t>(first_sequence);
  };
  for (int64_t number = 0; number < std::ssize(sets_); ++number) {
    const Set& set = sets_[number];
    for (int64_t copy = 0; copy < Copies(set); ++copy) {
      if (copy < Millionths(set) / kWholeWeight) {
        for (const Piece& piece : *set.pieces) add(piece);
      } else {
        std::vector<Piece> shuffled = *set.pieces;
        Random(Purpose::kOrder, {seed, -1, number}).Shuffle(shuffled);
        for (int64_t i = DrawnByFraction(set, pass); i < DrawnByFraction(set, pass + 1); ++i)
          add(shuffled[i % std::ssize(shuffled)]);
      }
      first_sequence += set.part.dataset->size();
    }
  }
  return drawn;
}

}  // namespace cairn::data
