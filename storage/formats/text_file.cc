#include "storage/formats/text_file.h"

#define ZLIB_CONST
#include <fcntl.h>
#include <unistd.h>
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
#include "storage/formats/unpacked_blocks.h"

namespace cairn::formats {
namespace {

constexpr size_t kTextBlockBytes = 1 << 16;

// Fills the block, unless the file ends.
absl::Status ReadTextBlock(const Descriptor& file, const fs::path& path, std::string& block) {
  block.resize(kTextBlockBytes);
  size_t size = 0;
  while (size < block.size()) {
    const ssize_t count = read(file.get(), block.data() + size, block.size() - size);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return FileError(errno, "read", path);
    size += std::max<ssize_t>(count, 0);
  }
  block.resize(size);
  return absl::OkStatus();
}

// Turns a file's bytes, which may come in any parts, into checked UTF-8 with "\n" line ends.
class TextDecoder {
 public:
  explicit TextDecoder(fs::path path) : path_(std::move(path)) {}

  // The bytes that are held back because their line has not ended.
  size_t held() const { return text_.size(); }

  // Gives the lines that have become complete.
  absl::StatusOr<std::string> Add(std::string bytes, bool is_last) {
    Append(std::move(bytes), bytes_);
    if (start_.empty()) {
      if (bytes_.size() < kStartBytes && !is_last) return "";
      start_ = bytes_.substr(0, kStartBytes);
    }
    if (start_.starts_with("\xff\xfe") || start_.starts_with("\xfe\xff")) {
      TakeUtf16(/*little_endian=*/start_[0] == '\xff', is_last);
    } else {
      Append(std::exchange(bytes_, {}), text_);
    }
    if (is_last && text_.ends_with('\x1a')) text_.pop_back();  // DOS's end of file.
    size_t size = text_.size();
    // The last byte waits, since it may be the first of "\r\n".
    if (!is_last) size = size < 2 ? 0 : text_.find_last_of("\r\n", size - 2) + 1;
    if (size > 0 && size < text_.size() && text_.compare(size - 1, 2, "\r\n") == 0) ++size;
    std::string lines = std::exchange(text_, text_.substr(size));
    lines.resize(size);
    return Checked(std::move(lines));
  }

 private:
  static constexpr size_t kStartBytes = 6;

  // A whole file is not copied.
  static void Append(std::string more, std::string& to) {
    to = to.empty() ? std::move(more) : std::move(to) + more;
  }

  void TakeUtf16(bool little_endian, bool is_last) {
    const auto unit = [&](size_t at) -> uint32_t {
      return static_cast<uint8_t>(bytes_[at + !little_endian]) |
             static_cast<uint8_t>(bytes_[at + little_endian]) << 8;
    };
    size_t at = 0;
    for (; at + (is_last ? 1 : 3) < bytes_.size(); at += 2) {
      uint32_t code = unit(at);
      if (code >> 10 == 0x36 && at + 3 < bytes_.size() && unit(at + 2) >> 10 == 0x37) {
        at += 2;
        code = 0x10000 + ((code & 0x3ff) << 10 | (unit(at) & 0x3ff));
      }
      AppendUtf8(code, text_);
    }
    bytes_.erase(0, at);
  }

  absl::StatusOr<std::string> Checked(std::string text) {
    if (lines_given_ == 0 && text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
    if (text.find('\r') != std::string::npos) {
      text = absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
    }
    // Most text is ASCII, which is far quicker to check.
    auto fault = std::ranges::find_if(text, [](uint8_t byte) { return byte == 0 || byte >= 0x80; });
    if (fault != text.end()) {
      const std::string valid = ToValidUtf8(text);
      fault = std::min(std::ranges::mismatch(text, valid).in1, std::ranges::find(text, '\0'));
    }
    lines_given_ += std::count(text.begin(), fault, '\n');
    if (fault == text.end()) return text;
    for (const std::string_view magic : {"BZh", "\xfd\x37zXZ", "\x28\xb5\x2f\xfd"}) {
      if (start_.starts_with(magic))
        return Invalid(path_.native(), " is compressed, but not with gzip; unpack it");
    }
    return Invalid(path_.native(), ":", lines_given_ + 1,
                   ": this is not UTF-8 text; save the file as UTF-8");
  }

  fs::path path_;
  std::string start_;
  std::string bytes_;  // Not yet decoded.
  std::string text_;   // Decoded, and not yet given.
  int64_t lines_given_ = 0;
};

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

// gzread would be shorter, but can take a file that is cut short for one that has ended.
absl::Status ForEachUnpackedBlock(const fs::path& path, size_t max_unpacked_bytes,
                                  const std::function<absl::Status(std::string_view)>& visit) {
  CAIRN_ASSIGN_OR_RETURN(const Descriptor file, OpenFile(path, O_RDONLY));
  std::string block;
  CAIRN_RETURN_IF_ERROR(ReadTextBlock(file, path, block));
  if (!block.starts_with("\x1f\x8b")) {
    while (!block.empty()) {
      CAIRN_RETURN_IF_ERROR(visit(block));
      CAIRN_RETURN_IF_ERROR(ReadTextBlock(file, path, block));
    }
    return absl::OkStatus();
  }
  constexpr int kGzipFormat = MAX_WBITS + 16;
  z_stream stream{};
  if (inflateInit2(&stream, kGzipFormat) != Z_OK) return absl::InternalError("zlib does not start");
  const absl::Cleanup free_stream = [&] { inflateEnd(&stream); };
  std::string unpacked(kTextBlockBytes, '\0');
  std::string_view packed = block;
  bool has_ended = false;
  for (size_t total = 0; total <= max_unpacked_bytes;) {
    // Zeros may pad a file.
    if (has_ended) packed.remove_prefix(std::min(packed.find_first_not_of('\0'), packed.size()));
    if (packed.empty() && !block.empty()) {
      CAIRN_RETURN_IF_ERROR(ReadTextBlock(file, path, block));
      packed = block;
      continue;
    }
    if (has_ended && packed.empty()) return absl::OkStatus();
    stream.next_in = reinterpret_cast<const Bytef*>(packed.data());
    stream.avail_in = packed.size();
    stream.next_out = reinterpret_cast<Bytef*>(unpacked.data());
    stream.avail_out = unpacked.size();
    const int result = inflate(&stream, Z_NO_FLUSH);
    has_ended = result == Z_STREAM_END;
    if (result != Z_OK && !has_ended)
      return Invalid(path.native(), ": this gzip file is cut short or damaged");
    packed.remove_prefix(packed.size() - stream.avail_in);
    const size_t size = unpacked.size() - stream.avail_out;
    total += size;
    CAIRN_RETURN_IF_ERROR(visit({unpacked.data(), size}));
    if (has_ended) inflateReset(&stream);  // Files that were joined with cat are one file.
  }
  return Invalid(path.native(), ": this gzip file holds more than ", max_unpacked_bytes >> 30,
                 " GiB; unpack it");
}

absl::StatusOr<std::string> ReadTextFile(const fs::path& path) {
  std::string bytes;
  CAIRN_RETURN_IF_ERROR(ForEachUnpackedBlock(path, kMaxUnpackedBytes, [&](std::string_view block) {
    bytes += block;
    return absl::OkStatus();
  }));
  return TextDecoder(path).Add(std::move(bytes), /*is_last=*/true);
}

absl::Status ForEachTextLine(
    const fs::path& path, size_t max_line_bytes,
    const std::function<absl::Status(int64_t number, std::string_view line)>& visit) {
  TextDecoder decoder(path);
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
    return decoder.held() > max_line_bytes + kTextBlockBytes ? too_long() : absl::OkStatus();
  };
  CAIRN_RETURN_IF_ERROR(ForEachUnpackedBlock(path, SIZE_MAX, add));
  return add("", /*is_last=*/true);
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
