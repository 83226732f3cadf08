#include "base/text_decoder.h"

#include <iconv.h>

#include <cerrno>
#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/strings/str_replace.h"
#include "base/utf8.h"

namespace cairn {
namespace {

// A file that arrives whole is not copied.
void AppendOrMove(std::string more, std::string& to) {
  to = to.empty() ? std::move(more) : std::move(to) + more;
}

const char* EncodingByMark(std::string_view start) {
  if (start.starts_with("\xFF\xFE")) return "UTF-16LE";
  return start.starts_with("\xFE\xFF") ? "UTF-16BE" : "UTF-8";
}

}  // namespace

std::string TextDecoder::Add(std::string bytes, bool is_last) {
  AppendOrMove(std::move(bytes), undecoded_);
  if (encoding_ == nullptr) {
    if (undecoded_.size() < 2 && !is_last) return "";
    encoding_ = EncodingByMark(undecoded_);
  }
  Convert(is_last);
  std::string lines = TakeCompleteLines(is_last || failed_);
  if (!lines.empty() && std::exchange(is_at_start_, false) && lines.starts_with("\xEF\xBB\xBF")) {
    lines.erase(0, 3);
  }
  if (lines.find('\r') != std::string::npos) {
    lines = absl::StrReplaceAll(lines, {{"\r\n", "\n"}, {"\r", "\n"}});
  }
  if (const size_t valid = ValidUtf8Bytes(lines); valid < lines.size()) {
    failed_ = true;
    lines.resize(valid);
  }
  return lines;
}

void TextDecoder::Convert(bool is_last) {
  if (std::string_view(encoding_) == "UTF-8") {
    AppendOrMove(std::exchange(undecoded_, {}), decoded_);
    return;
  }
  iconv_t converter = iconv_open("UTF-8", encoding_);
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    failed_ = true;
    return;
  }
  std::string text(undecoded_.size() / 2 * 3, '\0');  // Two bytes become three at most.
  char* in = undecoded_.data();
  char* out = text.data();
  size_t in_left = undecoded_.size();
  size_t out_left = text.size();
  const bool stopped = iconv(converter, &in, &in_left, &out, &out_left) == static_cast<size_t>(-1);
  // EINVAL says that the bytes end within a character, whose rest may be in the next part.
  failed_ = stopped && (errno != EINVAL || (is_last && in_left > 1));
  iconv_close(converter);
  undecoded_.erase(0, undecoded_.size() - in_left);
  text.resize(text.size() - out_left);
  AppendOrMove(std::move(text), decoded_);
}

std::string TextDecoder::TakeCompleteLines(bool is_last) {
  if (is_last) return std::exchange(decoded_, {});
  if (decoded_.size() < 2) return "";
  // The last byte ends no line yet, since it may be the first of "\r\n".
  size_t size = decoded_.find_last_of("\r\n", decoded_.size() - 2) + 1;
  if (size == 0) return "";
  if (decoded_.compare(size - 1, 2, "\r\n") == 0) ++size;
  std::string lines = std::exchange(decoded_, decoded_.substr(size));
  lines.resize(size);
  return lines;
}

}  // namespace cairn
