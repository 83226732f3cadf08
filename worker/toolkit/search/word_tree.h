// The spellings of many words, with their common beginnings shared.
#pragma once

#include <cstdint>
#include <ranges>
#include <span>
#include <vector>

namespace cairn::search {

// It never changes once it is built, so any thread may use it.
class WordTree {
 public:
  static constexpr int32_t kRoot = 0;
  static constexpr int32_t kAbsent = -1;

  struct Word {
    int32_t number = 0;     // The caller's.
    int32_t lm_number = 0;  // The language model's.
    float score = 0;        // What it gets wherever it stands, as for its pronunciation.
  };

  class Builder {
   public:
    // `labels` is not empty. `estimate` is the word's likely score in a sentence, all in all. A
    // word that is added twice with the same labels keeps the better score.
    void Add(std::span<const int32_t> labels, const Word& word, float estimate);
    WordTree Build() &&;

   private:
    struct Spelling {
      size_t start;  // In labels_.
      size_t length;
      Word word;
      float estimate;
    };

    std::span<const int32_t> LabelsOf(const Spelling& spelling) const {
      return std::span(labels_).subspan(spelling.start, spelling.length);
    }

    std::vector<int32_t> labels_;
    std::vector<Spelling> spellings_;
  };

  auto Children(int32_t node) const {
    return std::views::iota(nodes_[node].first_child, nodes_[node + 1].first_child);
  }
  int32_t Child(int32_t node, int32_t label) const;  // Or kAbsent.
  int32_t label(int32_t node) const { return nodes_[node].label; }
  // Those whose spelling ends at the node.
  std::span<const Word> Words(int32_t node) const {
    return {words_.begin() + nodes_[node].first_word, words_.begin() + nodes_[node + 1].first_word};
  }
  // The best estimate of the words that go on past the node. It is 0 for the root, and kImpossible
  // for a leaf. A search adds it ahead of time, so that a word that has begun and one that has
  // ended can be compared.
  float look_ahead(int32_t node) const { return nodes_[node].look_ahead; }
  int32_t Depth(int32_t node) const;

 private:
  // Nodes are numbered level by level, so that a node's children and words end where those of the
  // next begin. A last one marks only that end.
  struct Node {
    int32_t label;
    int32_t first_child;
    int32_t first_word;
    float look_ahead;
  };

  std::vector<Node> nodes_;
  std::vector<Word> words_;
  std::vector<int32_t> level_ends_;
};

}  // namespace cairn::search
