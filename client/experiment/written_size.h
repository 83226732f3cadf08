// How large a job is once its aliases and references are written out, as limits.h counts it. A few
// lines can stand for gigabytes, so this takes time for the lines and not for what they stand for.
#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "client/experiment/outline.h"

namespace cairn::experiment {

// Counts how often each reference occurs within a node. A large node is walked only once, however
// many aliases it has.
class ReferenceCounter {
 public:
  struct Tally {
    const Node* first;
    size_t order;  // Of its first appearance.
    double count;
  };
  using Tallies = std::map<std::string_view, Tally>;  // By the reference's text.

  // Adds the references in `node`.
  void Count(const Node& node, Tallies& tallies);

  static std::vector<const Tally*> InOrder(const Tallies& tallies);

 private:
  absl::node_hash_map<const Node*, Tallies> known_;
};

// In bytes, and as doubles since they may be past any integer.
struct WrittenSize {
  double total = 0;    // Of all the job's points.
  double largest = 0;  // Some point is at least this large.
};

// The job's points and gatherings are set, as are those of the jobs that it refers to.
WrittenSize MeasureJob(const Outline& outline, const Job& job, ReferenceCounter& counter);

}  // namespace cairn::experiment
