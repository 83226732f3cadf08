#include "client/experiment/document.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <optional>
#include <sstream>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/display.h"
#include "base/text.h"
#include "base/units.h"
#include "client/experiment/limits.h"

namespace cairn::experiment {
namespace {

constexpr std::string_view kStandardTag = "tag:yaml.org,2002:";

// An exception is the only way to stop the parser from inside its events.
struct Refusal {
  uint32_t line;
  std::string message;
};

class TreeBuilder : public YAML::EventHandler {
 public:
  TreeBuilder(Document& document, std::string_view text, bool has_lines)
      : document_(document), text_(text), has_lines_(has_lines) {}

  const Node* root() const { return root_; }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override { anchors_.clear(); }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    // A key spelt "null" is a name like any other.
    const std::string_view word = text_.substr(std::min<size_t>(mark.pos, text_.size()), 4);
    if (ExpectsKey() && absl::AsciiStrToLower(word) == "null") {
      OnScalar(mark, "?", anchor, std::string(word));
      return;
    }
    // The parser marks an empty value where the next token is.
    const bool of_key = !open_.empty() && open_.back().has_key;
    Finish({.line = of_key ? open_.back().key.line : LineOf(mark)}, anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    if (anchor >= anchors_.size() || anchors_[anchor] == nullptr) {
      throw Refusal{LineOf(mark), "this alias stands inside its own anchor"};
    }
    Attach(anchors_[anchor], LineOf(mark));
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    CheckTag(mark, tag);
    const bool quoted = tag == "!" || tag.ends_with(":str");
    Node node = {.type = quoted ? Node::Type::kQuoted : Node::Type::kPlain,
                 .line = LineOf(mark),
                 .text = quoted ? MendEscapes(value) : value};
    if (ExpectsKey() && anchor == YAML::NullAnchor) {
      SetKey(std::move(node.text), node.line, quoted);
    } else {
      Finish(std::move(node), anchor);
    }
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    Open(Node::Type::kList, mark, tag, anchor);
  }
  void OnSequenceEnd() override { Close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    Open(Node::Type::kMap, mark, tag, anchor);
  }
  void OnMapEnd() override { Close(); }

 private:
  struct Collection {
    Node node;
    YAML::anchor_t anchor;
    Entry key;
    bool has_key = false;
    bool key_merges = false;
    std::vector<const Node*> merged;
  };

  uint32_t LineOf(const YAML::Mark& mark) const { return has_lines_ ? mark.line + 1 : 0; }

  bool ExpectsKey() const {
    return !open_.empty() && open_.back().node.is_map() && !open_.back().has_key;
  }

  // yaml-cpp gives the escapes \_ and \N as one Latin-1 byte each.
  static std::string MendEscapes(const std::string& value) {
    std::string text;
    int expected = 0;  // Continuation bytes.
    for (const char c : value) {
      const auto byte = static_cast<unsigned char>(c);
      if ((byte & 0xC0) == 0x80 && expected == 0) text += '\xC2';
      expected = byte >= 0xF0 ? 3 : byte >= 0xE0 ? 2 : byte >= 0xC0 ? 1 : std::max(expected - 1, 0);
      text += c;
    }
    return text;
  }

  void CheckTag(const YAML::Mark& mark, std::string_view tag) const {
    if (tag == "?" || tag == "!" || tag.empty()) return;
    const bool standard = tag.starts_with(kStandardTag);
    if (standard) tag.remove_prefix(kStandardTag.size());
    for (const char* known : {"str", "int", "float", "bool", "seq", "map"}) {
      if (standard && tag == known) return;
    }
    throw Refusal{LineOf(mark),
                  absl::StrCat("the tag ", standard ? "!!" : "", tag,
                               " means nothing here; quote text that starts with '!'")};
  }

  void Open(Node::Type type, const YAML::Mark& mark, const std::string& tag,
            YAML::anchor_t anchor) {
    CheckTag(mark, tag);
    CheckDepth(1, LineOf(mark));
    open_.push_back({.node = {.type = type, .line = LineOf(mark)}, .anchor = anchor});
  }

  void CheckDepth(size_t more, uint32_t line) const {
    if (open_.size() + more <= kMaxDepth) return;
    throw Refusal{line, absl::StrCat("lists and maps are nested past the limit of ", kMaxDepth)};
  }

  void Close() {
    Collection collection = std::move(open_.back());
    open_.pop_back();
    if (collection.node.is_map()) {
      RefuseDuplicates(collection.node.entries);
      Merge(collection.merged, collection.node.entries);
    }
    Finish(std::move(collection.node), collection.anchor);
  }

  static void RefuseDuplicates(const std::vector<Entry>& entries) {
    constexpr size_t kFew = 8;  // Up to here, searching is quicker than hashing.
    absl::flat_hash_map<std::string_view, const Entry*> seen;
    for (const Entry& entry : entries) {
      const Entry* first = entries.size() <= kFew
                               ? &*std::ranges::find(entries, entry.key, &Entry::key)
                               : seen.try_emplace(entry.key, &entry).first->second;
      if (first == &entry) continue;
      throw Refusal{entry.line, absl::StrCat("duplicate key '", entry.key, "'; it is also on line ",
                                             first->line)};
    }
  }

  // A map's own keys win, and then those of the earlier among the merged maps.
  static void Merge(const std::vector<const Node*>& maps, std::vector<Entry>& entries) {
    if (maps.empty()) return;
    absl::flat_hash_set<std::string_view> seen;
    for (const Entry& entry : entries) seen.insert(entry.key);
    std::vector<Entry> merged;
    for (const Node* map : maps) {
      for (const Entry& entry : map->entries) {
        if (seen.insert(entry.key).second) merged.push_back(entry);
      }
    }
    entries.insert(entries.begin(), merged.begin(), merged.end());
  }

  void Finish(Node node, YAML::anchor_t anchor) {
    node.anchored = anchor != YAML::NullAnchor;
    const Node* kept = document_.Add(std::move(node));
    if (kept->anchored) {
      anchors_.resize(std::max(anchors_.size(), anchor + 1));
      anchors_[anchor] = kept;
    }
    Attach(kept, kept->line);
  }

  void SetKey(std::string key, uint32_t line, bool quoted) {
    Collection& map = open_.back();
    map.key_merges = !quoted && key == "<<";
    map.key = {.key = std::move(key), .line = line};
    map.has_key = true;
  }

  void Attach(const Node* node, uint32_t line) {
    if (open_.empty()) {
      if (root_ != nullptr && !root_->is_null() && !node->is_null()) {
        throw Refusal{line, "a second YAML document starts here; a file holds one experiment"};
      }
      if (root_ == nullptr || root_->is_null()) root_ = node;
      return;
    }
    if (ExpectsKey()) {
      if (!node->is_scalar()) {
        throw Refusal{line, absl::StrCat("a key must be a name, not ", node->Describe(),
                                         "; quote text that has braces, brackets or ': ' in it")};
      }
      SetKey(node->text, line, node->type == Node::Type::kQuoted);
      return;
    }
    Collection& parent = open_.back();
    parent.node.bytes += node->bytes;
    if (parent.node.bytes > kMaxExperimentBytes) {
      throw Refusal{line, absl::StrCat("aliases expand the file past the limit of ",
                                       FormatBytes(kMaxExperimentBytes))};
    }
    if (parent.node.is_list()) parent.key = {.line = line};
    parent.has_key = false;
    if (std::exchange(parent.key_merges, false)) {
      NoteMerge(*node, line, parent);
      return;
    }
    CheckDepth(node->depth, line);
    parent.key.value = node;
    parent.node.entries.push_back(std::move(parent.key));
  }

  void NoteMerge(const Node& node, uint32_t line, Collection& map) {
    constexpr size_t kMaxMergedKeys = 20'000'000;  // Unlike other aliases, these take memory.
    constexpr size_t kBytesPerKey = 64;            // A longer key counts as several.
    for (const Entry& entry : node.AsItems()) {
      if (!entry.value->is_map()) {
        throw Refusal{line, absl::StrCat("'<<' merges maps, not ", entry.value->Describe())};
      }
      for (const Entry& merged : entry.value->entries) {
        merged_keys_ += 1 + merged.key.size() / kBytesPerKey;
      }
      if (merged_keys_ > kMaxMergedKeys) {
        throw Refusal{line,
                      absl::StrCat("'<<' merges past the limit of ", kMaxMergedKeys, " keys")};
      }
      map.merged.push_back(entry.value);
    }
  }

  Document& document_;
  std::string_view text_;
  bool has_lines_;
  std::vector<Collection> open_;
  std::vector<const Node*> anchors_;
  size_t merged_keys_ = 0;
  const Node* root_ = nullptr;
};

// yaml-cpp reads all of a flow collection before it reports any, so a flood of opening brackets
// would exhaust memory before the builder saw its depth. Brackets in text can mislead this count,
// hence the wide margin. Returns the line of such a flood, or 0.
uint32_t FindBracketFlood(std::string_view text) {
  constexpr int kFlood = 20'000;
  int depth = 0;
  char before = ':';
  uint32_t line = 1;
  for (const char c : text) {
    if (c == '[' || c == '{') {
      const bool opens = std::string_view("[{,:-? \n").find(before) != std::string_view::npos;
      if (opens && ++depth > kFlood) return line;
    } else if (c == ']' || c == '}') {
      depth = std::max(depth - 1, 0);
    } else if (c == '\n') {
      ++line;
    }
    before = c;
  }
  return 0;
}

// Looks for a cause that is hard to see in an editor, such as a tab, on the line where the parser
// gave up or just before it.
std::optional<Refusal> FindHiddenCause(std::string_view text, uint32_t failed_line) {
  constexpr uint32_t kReach = 5;
  uint32_t number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    if (++number > failed_line) break;
    if (number + kReach < failed_line) continue;
    if (line.starts_with("```")) {
      return Refusal{number, "this is a Markdown fence; remove it"};
    } else if (line.find("\u00a0") != std::string_view::npos) {
      return Refusal{number, "this line has a no-break space (U+00A0); type a plain space instead"};
    } else if (line.find('\t') < line.find_first_not_of(" \t") &&
               line.find_first_not_of(" \t") < line.size()) {
      return Refusal{number, "this line is indented with a tab; YAML takes only spaces"};
    }
  }
  return std::nullopt;
}

std::string_view RemedyFor(std::string_view problem) {
  namespace message = YAML::ErrorMsg;
  if (problem == message::MAP_VALUE) {
    return "check the indentation, and quote text that has ': ' in it";
  }
  if (problem == message::END_OF_MAP || problem == message::END_OF_SEQ) {
    return "check the indentation, and put text that starts with a quote in quotes of the other "
           "kind";
  }
  if (problem == message::END_OF_MAP_FLOW || problem == message::END_OF_SEQ_FLOW ||
      problem == message::FLOW_END) {
    return "close each '{' and '[', and inside them quote text that has commas or brackets in it";
  }
  if (problem == message::EOF_IN_SCALAR) return "a quote above was never closed";
  if (problem == message::TAB_IN_INDENTATION) return "indent with spaces";
  if (problem.starts_with(message::INVALID_ESCAPE)) return "use single quotes around backslashes";
  return "this is not valid YAML";
}

}  // namespace

const Node* Node::Find(std::string_view key) const {
  const auto entry = std::ranges::find(entries, key, &Entry::key);
  return entry == entries.end() || entry->value->is_null() ? nullptr : entry->value;
}

std::vector<Entry> Node::AsItems() const {
  if (is_list()) return entries;
  return {Entry{.value = this}};
}

std::string Node::Describe() const {
  if (is_scalar()) return absl::StrCat("'", Shorten(Printable(text), 60), "'");
  return is_list() ? "a list" : is_map() ? "a map" : "nothing";
}

void Node::Measure() {
  bytes = kBytesPerValue + text.size();
  depth = is_list() || is_map() ? 1 : 0;
  for (const Entry& entry : entries) {
    bytes += entry.key.size() + entry.value->bytes;
    depth = std::max<uint16_t>(depth, entry.value->depth + 1);
  }
}

absl::StatusOr<const Node*> Document::Parse(std::string text, bool has_lines) {
  if (const uint32_t line = FindBracketFlood(text); line > 0) {
    return Error(line, "lists and maps are nested past the limit of ", kMaxDepth);
  }
  const auto lines = static_cast<uint32_t>(std::ranges::count(text, '\n'));
  // yaml-cpp overlooks an unclosed quote if the text ends in a line break.
  text += "#";
  std::istringstream stream(std::move(text));
  TreeBuilder builder(*this, stream.view(), has_lines);
  try {
    YAML::Parser parser(stream);
    // After a stray ',' it would report empty documents without end.
    for (int count = 0; parser.HandleNextDocument(builder); ++count) {
      if (count > 100) return Error(1, "this is not valid YAML; look for a stray ','");
    }
  } catch (const Refusal& refusal) {
    return Error(refusal.line, refusal.message);
  } catch (const YAML::Exception& error) {
    const auto line = std::clamp<uint32_t>(error.mark.line + 1, 1, std::max(lines, 1U));
    if (const std::optional<Refusal> cause = FindHiddenCause(stream.view(), line)) {
      return Error(cause->line, cause->message);
    }
    return Error(line, error.msg, "; ", RemedyFor(error.msg));
  }
  return builder.root() == nullptr ? Add({.line = 1}) : builder.root();
}

const Node* Document::Add(Node node) {
  node.Measure();
  return &nodes_.emplace_back(std::move(node));
}

absl::Status Document::CheckKeys(const Node& node, std::string_view what,
                                 const std::vector<std::string>& keys) const {
  if (!node.is_map()) return Error(node.line, what, " must be a map, not ", node.Describe());
  for (const Entry& entry : node.entries) {
    if (std::ranges::find(keys, entry.key) != keys.end()) continue;
    return Error(entry.line, "unknown key '", entry.key, "' in ", what, "; ",
                 Suggest(entry.key, keys));
  }
  return absl::OkStatus();
}

}  // namespace cairn::experiment
