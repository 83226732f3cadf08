#include "client/experiment/encoding.h"

#include <iconv.h>

#include <algorithm>
#include <optional>

#include "base/status.h"
#include "base/text.h"

namespace cairn::experiment {
namespace {

using std::string_view_literals::operator""sv;

// By YAML's rule: a byte order mark, or else where the zeros of a first ASCII character are.
const char* WideEncoding(std::string_view bytes) {
  if (bytes.size() < 2) return nullptr;
  if (bytes.starts_with("\0\0"sv)) return "UTF-32BE";
  if (bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.substr(1, 3) == "\0\0\0"sv) return "UTF-32LE";
  if (bytes.starts_with("\xFE\xFF") || bytes[0] == '\0') return "UTF-16BE";
  if (bytes.starts_with("\xFF\xFE") || bytes[1] == '\0') return "UTF-16LE";
  return nullptr;
}

std::optional<std::string> ToUtf8(std::string& bytes, const char* encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) return std::nullopt;
  std::string text(bytes.size() / 2 * 3, '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  if (in_left > 0) return std::nullopt;
  text.resize(text.size() - out_left);
  return text;
}

void UnifyLineEnds(std::string& text) {
  size_t length = std::min(text.find('\r'), text.size());
  for (size_t i = length; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] == '\n') continue;
    text[length++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(length);
  if (!text.ends_with('\n')) text += '\n';
}

}  // namespace

absl::StatusOr<std::string> DecodeText(std::string bytes, std::string_view name) {
  if (const char* encoding = WideEncoding(bytes)) {
    std::optional<std::string> text = ToUtf8(bytes, encoding);
    if (!text) return Invalid(name, ": this is neither UTF-8 nor ", encoding, "; save it as UTF-8");
    bytes = *std::move(text);
  }
  while (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  UnifyLineEnds(bytes);
  const auto refuse = [&](std::string::iterator at, std::string_view problem) {
    return Invalid(name, ":", 1 + std::count(bytes.begin(), at, '\n'), ": ", problem);
  };
  if (std::ranges::any_of(bytes, [](unsigned char c) { return c >= 0x80; })) {
    if (const std::string valid = ToValidUtf8(bytes); valid != bytes) {
      return refuse(std::ranges::mismatch(bytes, valid).in1,
                    "this line is not UTF-8; save the file as UTF-8");
    }
  }
  const auto control = std::ranges::find_if(
      bytes, [](unsigned char c) { return c < ' ' && c != '\n' && c != '\t'; });
  if (control != bytes.end()) {
    return refuse(control, R"(a control character; remove it, or write it in quotes as in "\x1b")");
  }
  return bytes;
}

}  // namespace cairn::experiment
