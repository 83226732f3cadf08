#include "storage/formats/text/text_file.h"

#include <utf8proc.h>

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text_decoder.h"
#include "base/utf8.h"
#include "storage/formats/text/unpacked_blocks.h"

namespace cairn::formats {
namespace {

// A TextDecoder whose failures are errors that name the file and the line.
class TextOfFile {
 public:
  explicit TextOfFile(fs::path path) : path_(std::move(path)) {}

  // The bytes that are held back because their line has not ended.
  size_t held() const { return decoder_.held(); }

  // Takes the next bytes of the file, and gives the lines that have become complete.
  absl::StatusOr<std::string> Add(std::string bytes, bool is_last) {
    start_.append(bytes, 0, kStartBytes - start_.size());
    std::string lines = decoder_.Add(std::move(bytes), is_last);
    if (is_last && lines.ends_with('\x1a')) lines.pop_back();  // DOS's end of file.
    // A zero is well-formed UTF-8, but shows a binary file, or UTF-16 without a byte order mark.
    const size_t zero = std::min(lines.find('\0'), lines.size());
    lines_given_ += std::count(lines.data(), lines.data() + zero, '\n');
    if (zero == lines.size() && !decoder_.failed()) return lines;
    for (const std::string_view magic : {"BZh", "\xfd\x37zXZ", "\x28\xb5\x2f\xfd"}) {
      if (start_.starts_with(magic))
        return Invalid(path_.native(), " is compressed, but not with gzip; unpack it");
    }
    return Invalid(path_.native(), ":", lines_given_ + 1,
                   ": this is not UTF-8 text; save the file as UTF-8");
  }

 private:
  static constexpr size_t kStartBytes = 6;

  fs::path path_;
  TextDecoder decoder_;
  std::string start_;  // The file's first bytes.
  int64_t lines_given_ = 0;
};

// Whether the character has Unicode's property White_Space.
bool IsWhiteSpace(char32_t code) {
  constexpr char32_t kNextLine = 0x85;
  if (code < 0x80) return absl::ascii_isspace(static_cast<unsigned char>(code));
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return code == kNextLine || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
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
  std::string bytes;
  CAIRN_RETURN_IF_ERROR(ForEachUnpackedBlock(path, kMaxUnpackedBytes, [&](std::string_view block) {
    bytes += block;
    return absl::OkStatus();
  }));
  return TextOfFile(path).Add(std::move(bytes), /*is_last=*/true);
}

absl::Status ForEachTextLine(
    const fs::path& path, size_t max_line_bytes,
    const std::function<absl::Status(int64_t number, std::string_view line)>& visit) {
  TextOfFile decoder(path);
  int64_t number = 1;
  const auto too_long = [&] {
    return Invalid(path.native(), ":", number, ": this line has more than ", max_line_bytes,
                   " bytes; put one sentence on each line");
  };
  const auto add = [&](std::string_view bytes, bool is_last = false) -> absl::Status {
    CAIRN_ASSIGN_OR_RETURN(const std::string lines, decoder.Add(std::string(bytes), is_last));
    for (std::string_view rest = lines; !rest.empty(); ++number) {
      const std::string_view line = rest.substr(0, rest.find('\n'));
      if (line.size() > max_line_bytes) return too_long();
      CAIRN_RETURN_IF_ERROR(visit(number, line));
      rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    }
    return decoder.held() > max_line_bytes + kUnpackedBlockBytes ? too_long() : absl::OkStatus();
  };
  CAIRN_RETURN_IF_ERROR(ForEachUnpackedBlock(path, SIZE_MAX, add));
  return add("", /*is_last=*/true);
}

std::string CollapseSpaces(std::string_view text) { return absl::StrJoin(SplitWords(text), " "); }

std::vector<std::string_view> SplitWords(std::string_view text) {
  std::vector<std::string_view> words;
  size_t start = 0;  // Of the word that has begun.
  for (size_t at = 0; at < text.size();) {
    // Most text is ASCII, which needs no decoding.
    const auto [code, length] = absl::ascii_isascii(text[at])
                                    ? Utf8Character{static_cast<char32_t>(text[at]), 1}
                                    : FirstCharacter(text.substr(at));
    if (IsWhiteSpace(code)) {
      if (at > start) words.push_back(text.substr(start, at - start));
      start = at + length;
    }
    at += length;
  }
  if (start < text.size()) words.push_back(text.substr(start));
  return words;
}

std::vector<std::string_view> SplitCharacters(std::string_view text) {
  std::vector<std::string_view> characters;
  while (!text.empty()) {
    characters.push_back(text.substr(0, FirstCharacter(text).length));
    text.remove_prefix(characters.back().size());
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
