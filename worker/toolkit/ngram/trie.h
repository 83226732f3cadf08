// The n-grams of a model as a tree of packed records, and the walk that scores a word.
//
// Each n-gram is a node, whose parent is its context. Nodes are numbered by order: the root, the
// unigrams by word, and then the children of each node side by side. A node is a state if it has
// children or a back-off weight; no other context can change a score. Each node links to its
// longest proper suffix that is a state.
//
// A node's children are sorted by a hash of their words, so the hash also says about where a word
// is. Long lists have gaps that keep each word near that place. A lookup thus reads one or two
// cache lines, like a hash table, but the records need not hold their contexts.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>

namespace cairn::ngram {

static_assert(std::endian::native == std::endian::little);

// Up to 32 bits of a record. It is read with the bytes after it, so arrays end in kPadding bytes.
class Field {
 public:
  static constexpr size_t kPadding = sizeof(uint64_t);

  Field() = default;
  Field(uint32_t first_bit, uint32_t bits)
      : byte_(first_bit / 8),
        shift_(first_bit % 8),
        mask_(static_cast<uint32_t>((uint64_t{1} << bits) - 1)) {}

  uint32_t mask() const { return mask_; }
  uint32_t Get(const char* record) const { return (Load(record) >> shift_) & mask_; }
  void Set(char* record, uint32_t value) const {
    const uint64_t bits = (Load(record) & ~(uint64_t{mask_} << shift_)) | uint64_t{value} << shift_;
    std::memcpy(record + byte_, &bits, sizeof bits);
  }

 private:
  uint64_t Load(const char* record) const {
    uint64_t bits;
    std::memcpy(&bits, record + byte_, sizeof bits);
    return bits;
  }

  uint32_t byte_ = 0;
  uint32_t shift_ = 0;
  uint32_t mask_ = 0;
};

// The bits that a model's numbers need.
struct Widths {
  uint32_t word = 0;  // With all of them set, the record is a gap.
  uint32_t link = 0;
  uint32_t child = 0;
};

// A record starts with its probability, its word and its link. That is all of a leaf, which is an
// n-gram of the highest order. An inner one goes on, and ends in its back-off weight.
struct RecordLayout {
  RecordLayout() = default;
  explicit RecordLayout(const Widths& bits)
      : word(32, bits.word),
        link(32 + bits.word, bits.link),
        is_state(32 + bits.word + bits.link, 1),
        first_child(33 + bits.word + bits.link, bits.child),
        leaf_bytes((32 + bits.word + bits.link + 7) / 8),
        inner_bytes((33 + bits.word + bits.link + bits.child + 7) / 8 + sizeof(float)) {}

  static float FloatAt(const char* bytes) {
    float value;
    std::memcpy(&value, bytes, sizeof value);
    return value;
  }
  static float Probability(const char* record) { return FloatAt(record); }
  float Backoff(const char* record) const { return FloatAt(record + inner_bytes - sizeof(float)); }
  // The same as word.Get, for the inner loop.
  uint32_t Word(const char* record) const {
    uint32_t bits;
    std::memcpy(&bits, record + sizeof(float), sizeof bits);
    return bits & word.mask();
  }

  Field word;
  Field link;
  Field is_state;
  Field first_child;  // The next record's is the end of this one's children.
  size_t leaf_bytes = 0;
  size_t inner_bytes = 0;
};

// A view of the records. The root is never returned as a child, so it also stands for none.
struct Trie {
  static constexpr uint32_t kRoot = 0;
  static constexpr size_t kCacheLineBytes = 64;

  struct Step {
    float log10_probability;
    uint32_t next;
  };

  // No two words have the same key, since the factor is odd.
  static uint32_t KeyOf(uint32_t word) { return word * 0x9e3779b1U; }
  static uint32_t WordOf(uint32_t key) { return key * 0x0e8b2f51U; }
  static uint32_t PlaceOf(uint32_t key, uint32_t slots) { return uint64_t{key} * slots >> 32; }
  static uint32_t Unigram(int32_t word) { return word + 1; }

  const char* Inner(uint32_t node) const { return inner + node * layout.inner_bytes; }

  struct Children {
    uint32_t first;
    uint32_t slots;
    const char* records;
    size_t bytes;  // Of each.
  };

  // These three take any inner node but the root.
  Children ChildrenOf(uint32_t node) const {
    const uint32_t first = layout.first_child.Get(Inner(node));
    const uint32_t slots = layout.first_child.Get(Inner(node) + layout.inner_bytes) - first;
    if (first < inner_count) return {first, slots, Inner(first), layout.inner_bytes};
    return {first, slots, leaves + (first - inner_count) * layout.leaf_bytes, layout.leaf_bytes};
  }

  // Has the cache fetch the records around the word's place.
  [[gnu::always_inline]] void ExpectChild(uint32_t node, uint32_t word) const {
    const auto [first, slots, records, bytes] = ChildrenOf(node);
    const char* place = records + PlaceOf(KeyOf(word), slots) * bytes;
    __builtin_prefetch(place - kCacheLineBytes);
    __builtin_prefetch(place);
    __builtin_prefetch(place + kCacheLineBytes);
  }

  uint32_t FindChild(uint32_t node, uint32_t word) const {
    const auto [first, slots, records, bytes] = ChildrenOf(node);
    if (slots == 0) return kRoot;
    const uint32_t key = KeyOf(word), gap = layout.word.mask();
    uint32_t slot = PlaceOf(key, slots);
    uint32_t found = layout.Word(records + slot * bytes);
    if (KeyOf(found) < key) {
      while (found != gap && KeyOf(found) < key && ++slot < slots)
        found = layout.Word(records + slot * bytes);
    } else {
      while (found != gap && KeyOf(found) > key && slot > 0)
        found = layout.Word(records + --slot * bytes);
    }
    return found == word ? first + slot : kRoot;
  }

  Step Score(uint32_t state, int32_t word) const {
    float backoffs = 0;
    uint32_t node = Unigram(word);
    // The shorter contexts' children are needed either to back off to or as the next state. Asked
    // for now, they come from the memory side by side.
    __builtin_prefetch(Inner(node));
    for (uint32_t context = state; context != kRoot; context = layout.link.Get(Inner(context)))
      ExpectChild(context, word);
    while (state != kRoot) {
      if (const uint32_t child = FindChild(state, word); child != kRoot) {
        node = child;
        break;
      }
      backoffs += layout.Backoff(Inner(state));
      state = layout.link.Get(Inner(state));
    }
    const bool is_leaf = node >= inner_count;
    const char* record = is_leaf ? leaves + (node - inner_count) * layout.leaf_bytes : Inner(node);
    return {backoffs + RecordLayout::Probability(record),
            !is_leaf && layout.is_state.Get(record) != 0 ? node : layout.link.Get(record)};
  }

  RecordLayout layout;
  const char* inner = nullptr;  // One more record follows them, for the end of the last children.
  const char* leaves = nullptr;
  uint32_t inner_count = 0;
};

}  // namespace cairn::ngram
