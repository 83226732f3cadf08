#include "storage/formats/text_file.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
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

// gzread would be shorter, but can take a file that is cut short for one that has ended.
absl::StatusOr<std::string> Gunzip(std::string_view packed) {
  constexpr size_t kMaxBytes = size_t{4} << 30;
  constexpr int kGzipFormat = MAX_WBITS + 16;
  z_stream stream{};
  if (inflateInit2(&stream, kGzipFormat) != Z_OK) return absl::InternalError("zlib does not start");
  const absl::Cleanup free_stream = [&] { inflateEnd(&stream); };
  std::string bytes;
  std::string block(1 << 16, '\0');
  while (bytes.size() <= kMaxBytes) {
    const size_t offered = std::min(packed.size(), block.size());
    stream.next_in = reinterpret_cast<const Bytef*>(packed.data());
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<Bytef*>(block.data());
    stream.avail_out = block.size();
    const int result = inflate(&stream, Z_NO_FLUSH);
    packed.remove_prefix(offered - stream.avail_in);
    bytes.append(block, 0, block.size() - stream.avail_out);
    if (result == Z_OK) continue;
    if (result != Z_STREAM_END) return Invalid("this gzip file is cut short or damaged");
    if (packed.find_first_not_of('\0') == std::string_view::npos) return bytes;
    inflateReset(&stream);  // Files that were joined with cat are one file.
  }
  return Invalid("this gzip file holds more than 4 GiB; unpack it");
}

// The bytes of the space at the front of `text`, or 0. These are Unicode's White_Space.
size_t SizeOfSpace(std::string_view text) {
  if (absl::ascii_isascii(text[0])) return absl::ascii_isspace(text[0]) ? 1 : 0;
  if (text[0] != '\xc2' && (text[0] < '\xe1' || text[0] > '\xe3')) return 0;
  const std::string_view front = text.substr(0, text[0] == '\xc2' ? 2 : 3);
  if (front >= "\u2000" && front <= "\u200a") return front.size();
  for (const std::string_view space :
       {"\xc2\x85", "\u00a0", "\u1680", "\u2028", "\u2029", "\u202f", "\u205f", "\u3000"}) {
    if (front == space) return front.size();
  }
  return 0;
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
  if (text.starts_with("\x1f\x8b")) {
    absl::StatusOr<std::string> unpacked = Gunzip(text);
    CAIRN_RETURN_IF_ERROR(WithContext(unpacked.status(), path.native()));
    text = *std::move(unpacked);
  }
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
    for (const std::string_view magic : {"BZh", "\xfd\x37zXZ", "\x28\xb5\x2f\xfd"}) {
      if (text.starts_with(magic))
        return Invalid(path.native(), " is compressed, but not with gzip; unpack it");
    }
    return Invalid(path.native(), ":", 1 + std::count(text.begin(), fault, '\n'),
                   ": this is not UTF-8 text; save the file as UTF-8");
  }
  return text;
}

std::string CollapseSpaces(std::string_view text) { return absl::StrJoin(SplitWords(text), " "); }

std::vector<std::string_view> SplitWords(std::string_view text) {
  std::vector<std::string_view> words;
  while (!text.empty()) {
    size_t size = 0;
    while (size < text.size() && SizeOfSpace(text.substr(size)) == 0) ++size;
    if (size > 0) words.push_back(text.substr(0, size));
    text.remove_prefix(size > 0 ? size : SizeOfSpace(text));
  }
  return words;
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
