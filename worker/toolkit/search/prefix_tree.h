// The label sequences that a search has tried, each under one number.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "worker/toolkit/search/transcript.h"

namespace cairn::search {

// Equal sequences have equal numbers, so a search merges them, and a scorer may keep its state for
// a prefix, by that number.
class PrefixTree {
 public:
  static constexpr int32_t kEmpty = 0;

  // A label that ends a lexicon's word is another step for each such `word`.
  int32_t Extend(int32_t prefix, int32_t label, int32_t word = kNoWord) {
    const auto [child, is_new] = children_.try_emplace({prefix, label, word}, nodes_.size());
    if (is_new) nodes_.push_back({prefix, label});
    return child->second;
  }

  // Both are -1 for the empty prefix.
  int32_t parent(int32_t prefix) const { return nodes_[prefix].parent; }
  int32_t last_label(int32_t prefix) const { return nodes_[prefix].label; }

  size_t size() const { return nodes_.size(); }

  std::vector<int32_t> Labels(int32_t prefix) const {
    std::vector<int32_t> labels;
    for (; prefix != kEmpty; prefix = parent(prefix)) labels.push_back(last_label(prefix));
    std::ranges::reverse(labels);
    return labels;
  }

 private:
  struct Node {
    int32_t parent;
    int32_t label;
  };

  std::vector<Node> nodes_ = {{-1, -1}};
  absl::flat_hash_map<std::array<int32_t, 3>, int32_t> children_;
};

}  // namespace cairn::search
