#include "worker/toolkit/search/word_tree.h"

#include <algorithm>
#include <utility>

#include "worker/toolkit/search/transcript.h"

namespace cairn::search {

void WordTree::Builder::Add(std::span<const int32_t> labels, const Word& word, float estimate) {
  spellings_.push_back({labels_.size(), labels.size(), word, estimate});
  labels_.insert(labels_.end(), labels.begin(), labels.end());
}

WordTree WordTree::Builder::Build() && {
  std::ranges::sort(spellings_, [&](const Spelling& a, const Spelling& b) {
    const auto first = LabelsOf(a), second = LabelsOf(b);
    const auto order = std::lexicographical_compare_three_way(first.begin(), first.end(),
                                                              second.begin(), second.end());
    if (order != 0) return order < 0;
    return std::pair(a.word.number, -a.word.score) < std::pair(b.word.number, -b.word.score);
  });
  // The spellings that pass through one node stand together.
  struct Branch {
    int32_t label;
    std::span<const Spelling> spellings;
  };
  WordTree tree;
  std::vector<Branch> level = {{kAbsent, spellings_}}, below;
  for (size_t depth = 0; !level.empty(); ++depth, level = std::exchange(below, {})) {
    const auto level_end = static_cast<int32_t>(tree.nodes_.size() + level.size());
    tree.level_ends_.push_back(level_end);
    for (const auto& [label, spellings] : level) {
      const size_t first_child = below.size(), first_word = tree.words_.size();
      float best = kImpossible;
      for (const Spelling& spelling : spellings) {
        if (spelling.length == depth) {
          if (tree.words_.size() == first_word || tree.words_.back().number != spelling.word.number)
            tree.words_.push_back(spelling.word);
          continue;
        }
        best = std::max(best, spelling.estimate);
        const int32_t next = LabelsOf(spelling)[depth];
        if (below.size() == first_child || below.back().label != next)
          below.push_back({next, {&spelling, size_t{0}}});
        std::span<const Spelling>& branch = below.back().spellings;
        branch = {branch.data(), branch.size() + 1};
      }
      tree.nodes_.push_back({label, level_end + static_cast<int32_t>(first_child),
                             static_cast<int32_t>(first_word), depth == 0 ? 0 : best});
    }
  }
  tree.nodes_.push_back({kAbsent, static_cast<int32_t>(tree.nodes_.size()),
                         static_cast<int32_t>(tree.words_.size()), kImpossible});
  tree.nodes_.shrink_to_fit();
  return tree;
}

int32_t WordTree::Child(int32_t node, int32_t label) const {
  const auto end = nodes_.begin() + nodes_[node + 1].first_child;
  const auto found = std::ranges::lower_bound(nodes_.begin() + nodes_[node].first_child, end, label,
                                              {}, &Node::label);
  return found != end && found->label == label ? static_cast<int32_t>(found - nodes_.begin())
                                               : kAbsent;
}

int32_t WordTree::Depth(int32_t node) const {
  return static_cast<int32_t>(std::ranges::upper_bound(level_ends_, node) - level_ends_.begin());
}

}  // namespace cairn::search
