#include "client/experiment/override.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/text.h"
#include "client/experiment/limits.h"

namespace cairn::experiment {
namespace {

// A list, a map or quoted text is YAML. Anything else stands as typed, colons and hashes included.
const Node* ReadValue(Document& document, std::string_view text) {
  if (text == "null" || text == "~") return document.Add({});
  if (text.find_first_of("[{\"'") == 0 && text.find_last_of("]}\"'") == text.size() - 1) {
    const absl::StatusOr<const Node*> parsed =
        document.Parse(absl::StrCat("value: ", text, "\n"), /*has_lines=*/false);
    if (parsed.ok() && (*parsed)->entries.size() == 1) return (*parsed)->entries[0].value;
  }
  return document.Add(
      {.type = text.empty() ? Node::Type::kQuoted : Node::Type::kPlain, .text = std::string(text)});
}

absl::StatusOr<const Node*> Replace(Document& document, const Node& old,
                                    std::span<const std::string> path, size_t level,
                                    const Node* value) {
  if (level == path.size()) return value;
  const std::string& key = path[level];
  const std::string parent = absl::StrJoin(path.first(level), ".");
  Node node = old.is_null() ? Node{.type = Node::Type::kMap} : old;
  // These may be written as their path alone.
  const bool has_path = (level == 2 && path[0] == "inputs") ||
                        (level == 1 && path[0] == "environment") ||
                        (level == 3 && path[0] == "jobs" && path[2] == "environment");
  if (has_path && old.is_scalar()) {
    node = {.type = Node::Type::kMap, .line = old.line, .entries = {{"path", old.line, &old}}};
  }
  if (node.is_scalar()) {
    return Invalid(parent, " is ", old.Describe(), ", which has no '", key, "'; set it as a whole");
  }
  size_t index = std::ranges::find(node.entries, key, &Entry::key) - node.entries.begin();
  if (node.is_list() && (!absl::SimpleAtoi(key, &index) || index > node.entries.size())) {
    return Invalid(parent, " is a list of ", node.entries.size(), "; give an index from 0, or ",
                   node.entries.size(), " to add to it");
  }
  if (index == node.entries.size()) {
    // A misspelt name would otherwise make a new input, which nothing uses.
    if (level == 1 && path.size() > 2 && (parent == "inputs" || parent == "jobs")) {
      std::vector<std::string> names;
      names.reserve(node.entries.size());
      for (const Entry& entry : node.entries) names.push_back(entry.key);
      return Invalid(document.name(), " has no '", key, "' among its ", parent, "; ",
                     Suggest(key, names));
    }
    node.entries.push_back({.key = node.is_list() ? "" : key, .value = document.Add({})});
  }
  Entry& entry = node.entries[index];
  CAIRN_ASSIGN_OR_RETURN(entry.value, Replace(document, *entry.value, path, level + 1, value));
  return document.Add(std::move(node));
}

}  // namespace

absl::StatusOr<const Node*> Override(Document& document, const Node& root,
                                     std::string_view assignment) {
  const size_t equals = assignment.find('=');
  const std::string_view key = assignment.substr(0, equals);
  const std::vector<std::string> path =
      absl::StrSplit(key, absl::ByAnyChar(".[]"), absl::SkipEmpty());
  if (equals == std::string_view::npos || path.empty()) {
    return Invalid("--set ", assignment, ": write KEY=VALUE, as in inputs.words.path=words.txt");
  }
  if (ToValidUtf8(assignment) != assignment) return Invalid("--set ", key, ": this is not UTF-8");
  const auto top = std::ranges::find(root.entries, path[0], &Entry::key);
  const bool is_own = path[0] == "name" || path[0] == "inputs" || path[0] == "jobs";
  if (path[0].starts_with("x-") || (!is_own && top != root.entries.end() && top->value->anchored)) {
    return Invalid(
        "--set ", key,
        ": aliases of it would keep their value; set it where it is used, under jobs.NAME");
  }
  const Node* value = ReadValue(document, assignment.substr(equals + 1));
  if (path.size() + value->depth > kMaxDepth) {
    return Invalid("--set ", key, ": this is nested past the limit of ", kMaxDepth);
  }
  absl::StatusOr<const Node*> changed = Replace(document, root, path, 0, value);
  return changed.ok() ? changed : WithContext(changed.status(), absl::StrCat("--set ", key));
}

}  // namespace cairn::experiment
