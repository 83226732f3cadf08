#include "client/experiment/encoding.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "base/text_decoder.h"

namespace cairn::experiment {
namespace {

using std::string_view_literals::operator""sv;

// Null for UTF-8. By YAML's rule, a byte order mark tells the encoding, or else the place of the
// zero bytes in the first character, which must then be ASCII.
const char* WideEncoding(std::string_view bytes) {
  if (bytes.size() < 2) return nullptr;
  if (bytes.starts_with("\0\0"sv)) return "UTF-32BE";
  if (bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.substr(1, 3) == "\0\0\0"sv) return "UTF-32LE";
  if (bytes.starts_with("\xFE\xFF") || bytes[0] == '\0') return "UTF-16BE";
  if (bytes.starts_with("\xFF\xFE") || bytes[1] == '\0') return "UTF-16LE";
  return nullptr;
}

}  // namespace

absl::StatusOr<std::string> DecodeText(std::string bytes, std::string_view name) {
  const char* wide = WideEncoding(bytes);
  TextDecoder decoder(wide);
  std::string text = decoder.Add(std::move(bytes), /*is_last=*/true);
  if (wide != nullptr && (decoder.failed() || decoder.held() > 0)) {
    return Invalid(name, ": this is neither UTF-8 nor ", wide, "; save it as UTF-8");
  }
  const auto refuse = [&](std::string::iterator at, std::string_view problem) {
    return Invalid(name, ":", 1 + std::count(text.begin(), at, '\n'), ": ", problem);
  };
  if (decoder.failed()) return refuse(text.end(), "this line is not UTF-8; save the file as UTF-8");
  // A tool that converts a file may put a second byte order mark ahead of the first.
  while (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (!text.ends_with('\n')) text += '\n';
  const auto control =
      std::ranges::find_if(text, [](unsigned char c) { return c < ' ' && c != '\n' && c != '\t'; });
  if (control != text.end()) {
    return refuse(control, R"(a control character; remove it, or write it in quotes as in "\x1b")");
  }
  return text;
}

}  // namespace cairn::experiment
