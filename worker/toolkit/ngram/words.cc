#include "worker/toolkit/ngram/words.h"

namespace cairn::ngram {
namespace {

// The slot that has the word, or the free one where it belongs. Stored tables depend on this hash
// (FNV-1a), so it cannot be a library's, which may differ between processes.
size_t SlotOfWord(const Words& words, std::string_view word) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : word) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  const size_t mask = words.slots.size() - 1;
  size_t slot = (hash ^ hash >> 32) & mask;
  while (words.slots[slot] >= 0 && words.Word(words.slots[slot]) != word) slot = (slot + 1) & mask;
  return slot;
}

}  // namespace

std::optional<int32_t> Words::Find(std::string_view word) const {
  const int32_t found = slots[SlotOfWord(*this, word)];
  return found < 0 ? std::nullopt : std::optional(found);
}

int32_t WordTable::Add(std::string_view word) {
  const size_t slot = SlotOfWord(words(), word);
  if (slots_[slot] >= 0) return slots_[slot];
  const int32_t added = slots_[slot] = words().size();
  text_ += word;
  starts_.push_back(text_.size());
  if (2 * starts_.size() > slots_.size()) {
    slots_.assign(2 * slots_.size(), -1);
    for (int32_t i = 0; i <= added; ++i) slots_[SlotOfWord(words(), words().Word(i))] = i;
  }
  return added;
}

}  // namespace cairn::ngram
