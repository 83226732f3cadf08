#include "storage/formats/corpora/json_items.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "storage/formats/utterances/utterance_list.h"

namespace cairn::formats {
namespace {

using JsonVisitor = std::function<absl::Status(const nlohmann::json&, int64_t)>;

bool IsBlankOrComment(std::string_view line) {
  line = absl::StripLeadingAsciiWhitespace(line);
  return line.empty() || line.starts_with('#') || line.starts_with("//");
}

std::string_view FromFirstValue(std::string_view text) {
  while (!text.empty()) {
    const size_t size = std::min(text.find('\n'), text.size() - 1) + 1;
    if (!IsBlankOrComment(text.substr(0, size))) break;
    text.remove_prefix(size);
  }
  return absl::StripLeadingAsciiWhitespace(text);
}

// Up to the comma or the bracket that ends the first item of a container's inside.
size_t SizeOfItem(std::string_view text) {
  int64_t depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (in_string) {
      if (c == '\\') ++i;
      in_string = c != '"';
    } else if (depth == 0 && (c == ',' || c == ']' || c == '}')) {
      return i;
    } else {
      in_string = c == '"';
      depth += (c == '[' || c == '{') - (c == ']' || c == '}');
    }
  }
  return text.size();
}

nlohmann::json ParseEntry(std::string_view entry) {
  return nlohmann::json::parse(absl::StrCat("{", entry, "}"), nullptr, false);
}

// Whether the text, which starts with '{', is one object of objects, and not one of many lines.
bool IsKeyedById(std::string_view text) {
  const std::string_view first_line = absl::StripAsciiWhitespace(text.substr(0, text.find('\n')));
  if (first_line.size() < absl::StripAsciiWhitespace(text).size() &&
      nlohmann::json::accept(first_line)) {
    return false;
  }
  // A lone row may start with an object too, but then has a plain field after it.
  for (text.remove_prefix(1);; text.remove_prefix(SizeOfItem(text) + 1)) {
    const nlohmann::json entry = ParseEntry(text.substr(0, SizeOfItem(text)));
    if (entry.is_discarded()) return !first_line.ends_with('}');
    if (entry.empty() || !entry.front().is_object()) return false;
    if (!text.substr(SizeOfItem(text)).starts_with(',')) return true;
  }
}

// Parsing the items apart keeps their order and their lines, and only one of them in memory.
absl::Status VisitContainer(const fs::path& file, std::string_view whole, std::string_view text,
                            const JsonVisitor& visit) {
  const bool is_array = text.starts_with('[');
  auto counted = whole.begin();
  int64_t line = 1;
  do {
    text = absl::StripLeadingAsciiWhitespace(text.substr(1));
    line += std::count(std::exchange(counted, text.begin()), text.begin(), '\n');
    const std::string_view source = text.substr(0, SizeOfItem(text));
    text.remove_prefix(source.size());
    if (source.empty()) continue;
    nlohmann::json item =
        is_array ? nlohmann::json::parse(source, nullptr, false) : ParseEntry(source);
    if (item.is_discarded() || (!is_array && !item.front().is_object()))
      return Invalid(PlaceIn(file, line), ": expected one JSON object for each utterance");
    if (!is_array) item.front()["id"] = item.begin().key();
    CAIRN_RETURN_IF_ERROR(visit(is_array ? item : item.front(), line));
  } while (text.starts_with(','));
  if (text.starts_with(is_array ? ']' : '}') && FromFirstValue(text.substr(1)).empty())
    return absl::OkStatus();
  return Invalid(PlaceIn(file, line), ": the list does not end properly after this item; ",
                 "the file may be cut short");
}

}  // namespace

bool LooksLikeJson(std::string_view text) {
  text = FromFirstValue(text);
  if (!text.starts_with('[')) return text.empty() || text.starts_with('{');
  // A title or a transcript may start with a bracket too.
  text = absl::StripLeadingAsciiWhitespace(text.substr(1));
  return text.starts_with('{') || text.starts_with(']');
}

absl::Status ForEachJsonItem(const fs::path& file, std::string_view text,
                             const JsonVisitor& visit) {
  if (const std::string_view first = FromFirstValue(text);
      first.starts_with('[') || (first.starts_with('{') && IsKeyedById(first))) {
    return VisitContainer(file, text, first, visit);
  }
  int64_t number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    if (IsBlankOrComment(line)) continue;
    CAIRN_RETURN_IF_ERROR(
        visit(nlohmann::json::parse(absl::StripAsciiWhitespace(line), nullptr, false), number));
  }
  return absl::OkStatus();
}

}  // namespace cairn::formats
