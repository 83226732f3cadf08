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

  // What the drawn pieces refer to. It has a set once for each time that a pass may have it, so
  // that a repeated sequence gets masks and a speed of its own.
  const Dataset& dataset() const { return *dataset_; }
  // No pass has fewer.
  int64_t least_pieces() const;

  // Passes count from 0. The fraction of a weight is a window that moves on through the shuffled
  // set, so over any run of passes the counts of a set's pieces differ by one at most.
  std::vector<Piece> Draw(int64_t seed, int64_t pass) const;

 private:
  Mixture() = default;

  std::vector<Set> sets_;
  std::unique_ptr<Dataset> dataset_;
};

}  // namespace cairn::data
