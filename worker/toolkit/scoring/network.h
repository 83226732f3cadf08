// A transcript as a graph in which each path is one way to read its alternatives.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "worker/toolkit/scoring/notation.h"

namespace cairn::scoring {

// Numbers from 0 for words or characters, whose text must outlive it.
class Numbering {
 public:
  int32_t operator[](std::string_view text) {
    return numbers_.try_emplace(text, numbers_.size()).first->second;
  }

 private:
  std::unordered_map<std::string_view, int32_t> numbers_;
};

struct Leniency {
  bool optional_words = false;  // A word in parentheses may be missing.
  bool fragments = false;       // `fi-` and `-ish` each match `fish`.
};

class Network {
 public:
  struct Arc {
    std::string_view written;  // Empty for the start, and for an @.
    std::string_view word;     // Without the parentheses of an optional one.
    int32_t symbol = -1;
    bool optional = false;
    bool fragment = false;
    int32_t first_link = 0;
    int32_t link_count = 0;

    bool is_word() const { return symbol >= 0; }
  };

  // It refers to `tokens`. Networks that are to be aligned share `numbering`.
  Network(const Tokens& tokens, Leniency leniency, Numbering& numbering);

  // Arc 0 is the start, and each arc comes after those that lead to it.
  int32_t size() const { return static_cast<int32_t>(arcs_.size()); }
  const Arc& operator[](int32_t arc) const { return arcs_[arc]; }
  // Both are in the order in which the alternatives were written, which decides ties.
  std::span<const int32_t> Before(int32_t arc) const {
    return {links_.data() + arcs_[arc].first_link, static_cast<size_t>(arcs_[arc].link_count)};
  }
  std::span<const int32_t> ends() const { return ends_; }

  // Whether it is one row of words that each match only themselves and cannot be left out.
  bool is_plain() const { return is_plain_; }
  // Of all arcs but the start.
  std::vector<int32_t> Symbols() const;

 private:
  std::vector<Arc> arcs_;
  std::vector<int32_t> links_;
  std::vector<int32_t> ends_;
  bool is_plain_ = true;
};

bool MatchAsFragments(std::string_view reference, std::string_view hypothesis);

inline bool Match(const Network::Arc& reference, const Network::Arc& hypothesis) {
  if (!reference.is_word() || !hypothesis.is_word()) return false;
  return reference.fragment || hypothesis.fragment
             ? MatchAsFragments(reference.word, hypothesis.word)
             : reference.symbol == hypothesis.symbol;
}

}  // namespace cairn::scoring
