#include "storage/formats/text_file.h"

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "storage/formats/bytes.h"

namespace cairn::formats {
namespace {

std::string FromUtf16(std::string_view bytes, bool little_endian) {
  const auto unit = [&](size_t at) -> uint32_t {
    return static_cast<uint8_t>(bytes[at + !little_endian]) |
           static_cast<uint8_t>(bytes[at + little_endian]) << 8;
  };
  std::string text;
  for (size_t at = 0; at + 1 < bytes.size(); at += 2) {
    uint32_t code = unit(at);
    if (code >> 10 == 0x36 && at + 3 < bytes.size() && unit(at + 2) >> 10 == 0x37) {
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10 | (unit(at) & 0x3ff));
    }
    AppendUtf8(code, text);
  }
  return text;
}

std::optional<std::string> TakeQuotedCell(std::string_view& text, char delimiter, bool multiline) {
  size_t at = text.find_first_not_of(' ');
  if (at == std::string_view::npos || text[at] != '"') return std::nullopt;
  std::string cell;
  for (++at; at < text.size() && (multiline || text[at] != '\n'); ++at) {
    if (text[at] != '"') {
      cell += text[at];
    } else if (text.substr(at, 2) == "\"\"") {
      cell += text[at++];
    } else {
      const size_t next = std::min(text.find_first_not_of(' ', at + 1), text.size());
      if (next < text.size() && text[next] != delimiter && text[next] != '\n') break;
      text.remove_prefix(next);
      return cell;
    }
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<std::string> ReadTextFile(const fs::path& path) {
  CAIRN_ASSIGN_OR_RETURN(std::string text, ReadFile(path));
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    text = FromUtf16(text, /*little_endian=*/text[0] == '\xff');
  }
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  if (text.ends_with('\x1a')) text.pop_back();  // DOS's end of file.
  if (text.find('\r') != std::string::npos) {
    text = absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
  }
  const std::string valid = ToValidUtf8(text);
  const auto fault =
      std::min(std::ranges::mismatch(text, valid).in1, std::ranges::find(text, '\0'));
  if (fault != text.end()) {
    return Invalid(path.native(), ":", 1 + std::count(text.begin(), fault, '\n'),
                   ": this is not UTF-8 text; save the file as UTF-8");
  }
  return text;
}

std::string CollapseSpaces(std::string_view text) {
  const std::string plain = absl::StrReplaceAll(text, {{"\u00a0", " "}, {"\u202f", " "}});
  return absl::StrJoin(SplitWords(plain), " ");
}

std::vector<std::string_view> SplitWords(std::string_view text) {
  return absl::StrSplit(text, absl::ByAsciiWhitespace(), absl::SkipEmpty());
}

std::vector<std::string_view> SplitCharacters(std::string_view text) {
  std::vector<std::string_view> characters;
  while (!text.empty()) {
    size_t size = 1;
    while (size < text.size() && (text[size] & 0xc0) == 0x80) ++size;
    characters.push_back(text.substr(0, size));
    text.remove_prefix(size);
  }
  return characters;
}

std::vector<std::string> TakeRow(std::string_view& text, char delimiter, bool multiline) {
  std::vector<std::string> cells;
  for (bool more = true; more;) {
    std::optional<std::string> cell = TakeQuotedCell(text, delimiter, multiline);
    if (!cell) {
      cell = text.substr(0, text.find_first_of(std::string{delimiter, '\n'}));
      text.remove_prefix(cell->size());
    }
    cells.emplace_back(absl::StripAsciiWhitespace(*cell));
    more = text.starts_with(delimiter);
    if (!text.empty()) text.remove_prefix(1);
  }
  return cells;
}

}  // namespace cairn::formats
