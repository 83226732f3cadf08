// A hash set of positions in a list, which finds each by a key that the element holds. Unlike a map
// it does not hold the keys a second time, which counts when there are millions.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/container/flat_hash_set.h"
#include "absl/hash/hash.h"

namespace cairn {

// `kKey` is the elements' member that holds their key. Keys must not change, nor the list move.
template <typename List, typename Key, auto kKey>
class IndexSet {
 public:
  explicit IndexSet(const List& list) : positions_(0, ByKey{&list}, ByKey{&list}) {}

  std::optional<uint32_t> Find(const Key& key) const {
    const auto found = positions_.find(key);
    return found == positions_.end() ? std::nullopt : std::optional(*found);
  }

  // Adds `position`. If the set has another with the same key, that one is replaced and returned.
  std::optional<uint32_t> Put(uint32_t position) {
    const auto [known, is_new] = positions_.insert(position);
    if (is_new) return std::nullopt;
    const uint32_t replaced = *known;
    positions_.erase(known);
    positions_.insert(position);
    return replaced;
  }

  void Reserve(size_t count) { positions_.reserve(count); }

 private:
  struct ByKey {
    using is_transparent = void;

    Key KeyOf(const Key& key) const { return key; }
    Key KeyOf(uint32_t position) const { return (*list)[position].*kKey; }
    size_t operator()(const auto& key) const { return absl::HashOf(KeyOf(key)); }
    bool operator()(const auto& a, const auto& b) const { return KeyOf(a) == KeyOf(b); }

    const List* list;
  };

  absl::flat_hash_set<uint32_t, ByKey, ByKey> positions_;
};

}  // namespace cairn
