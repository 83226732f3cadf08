// Numbers for words, in a form that can be stored and mapped.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace cairn::ngram {

inline constexpr std::string_view kSentenceStart = "<s>";
inline constexpr std::string_view kSentenceEnd = "</s>";
inline constexpr std::string_view kUnknownWord = "<unk>";
inline constexpr std::string_view kUpperUnknownWord = "<UNK>";

// A view of a WordTable, or of its stored bytes.
struct Words {
  std::string_view text;             // All words, with nothing between.
  std::span<const uint64_t> starts;  // Of each in `text`, and then its end.
  std::span<const int32_t> slots;    // A hash table of their numbers. -1 is a free slot.

  int32_t size() const { return static_cast<int32_t>(starts.size()) - 1; }
  std::string_view Word(int32_t word) const {
    return {text.data() + starts[word], starts[word + 1] - starts[word]};
  }
  std::optional<int32_t> Find(std::string_view word) const;
};

class WordTable {
 public:
  // The word's number. A new word gets the next one.
  int32_t Add(std::string_view word);
  // It is good until the next Add.
  Words words() const { return {text_, starts_, slots_}; }

 private:
  std::string text_;
  std::vector<uint64_t> starts_ = {0};
  std::vector<int32_t> slots_ = std::vector<int32_t>(16, -1);
};

}  // namespace cairn::ngram
