// Training sets with weights, and which of their pieces each pass over the data has.
#pragma once

#include <memory>
#include <vector>

#include "worker/toolkit/data/sets/joined.h"

namespace cairn::data {

class Mixture {
 public:
  // What it points to must outlive the mixture.
  struct Set {
    JoinedPart part;
    const std::vector<Piece>* pieces;
    double weight = 1;  // How often a pass has each piece, on average. One must be above 0.
  };

  static absl::StatusOr<Mixture> Create(std::vector<Set> sets);

  // The dataset that the drawn pieces refer to. It holds as many copies of a set as one pass may
  // draw from, so that a repeated sequence gets masks and a speed of its own.
  const Dataset& dataset() const { return *dataset_; }
  // The fewest pieces that a pass has.
  int64_t least_pieces() const;

  // The pieces of one pass; passes count from 0. A set of weight 2.3 gives all its pieces twice,
  // and then 30% of them. Each pass takes the next 30% of the shuffled set, so over any run of
  // passes the counts of a set's pieces differ by one at most.
  std::vector<Piece> Draw(int64_t seed, int64_t pass) const;

 private:
  Mixture() = default;

  std::vector<Set> sets_;
  std::unique_ptr<Dataset> dataset_;
};

}  // namespace cairn::data
