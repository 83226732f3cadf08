// A YAML file as a tree that remembers its lines.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/status.h"

namespace cairn::experiment {

struct Node;

// One item of a list, or one key of a map with its value. Here and in Node, lines count from 1, and
// line 0 marks what `--set` gave.
struct Entry {
  std::string key;  // Empty in a list.
  uint32_t line = 0;
  const Node* value = nullptr;
};

// An alias points to the same node as its anchor, so a node must not change once it is in a
// Document.
struct Node {
  enum class Type : uint8_t { kNull, kPlain, kQuoted, kList, kMap };

  Type type = Type::kNull;
  bool anchored = false;
  uint16_t depth = 0;  // Of the lists and maps in it, itself included.
  uint32_t line = 0;
  uint64_t bytes = 0;  // Its size with aliases written out, as limits.h counts it.
  std::string text;
  std::vector<Entry> entries;

  bool is_null() const { return type == Type::kNull; }
  bool is_scalar() const { return type == Type::kPlain || type == Type::kQuoted; }
  bool is_list() const { return type == Type::kList; }
  bool is_map() const { return type == Type::kMap; }

  // Of a map; nullptr if the key is absent or its value is null.
  const Node* Find(std::string_view key) const;
  // The items of a list. Any other node stands for a list that has only itself.
  std::vector<Entry> AsItems() const;
  // For messages, as in "a list" or "'5'".
  std::string Describe() const;
  // Sets `depth` and `bytes` from the text and entries.
  void Measure();
};

// Owns nodes, which stay where they are when it moves.
class Document {
 public:
  // `name` is for messages.
  explicit Document(std::string name) : name_(std::move(name)) {}

  // `text` is as DecodeText gives it. Merges (`<<`) are applied, and a repeated key is an error.
  // Text that `--set` gave is parsed without `has_lines`, so that its nodes all have line 0.
  absl::StatusOr<const Node*> Parse(std::string text, bool has_lines = true);

  const Node* Add(Node node);

  const std::string& name() const { return name_; }

  template <typename... Parts>
  absl::Status Error(uint32_t line, const Parts&... parts) const {
    return line == 0 ? Invalid(name_, " (--set): ", parts...)
                     : Invalid(name_, ":", line, ": ", parts...);
  }

  // An error unless `node` is a map with none but these keys. `what` is as in "needs".
  absl::Status CheckKeys(const Node& node, std::string_view what,
                         const std::vector<std::string>& keys) const;

 private:
  std::string name_;
  std::deque<Node> nodes_;
};

}  // namespace cairn::experiment
