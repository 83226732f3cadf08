#include "base/utf8.h"

#include <utf8proc.h>

#include <array>

#include "absl/strings/ascii.h"

namespace cairn {

Utf8Character FirstCharacter(std::string_view bytes) {
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t length = utf8proc_iterate(
      reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()), std::ssize(bytes), &code);
  if (length <= 0) return {U'\uFFFD', 1};
  return {static_cast<char32_t>(code), static_cast<size_t>(length)};
}

size_t ValidUtf8Bytes(std::string_view bytes) {
  size_t valid = 0;
  while (valid < bytes.size()) {
    // Most text is ASCII, which needs no call into the library.
    if (absl::ascii_isascii(bytes[valid])) {
      ++valid;
      continue;
    }
    const size_t length = FirstCharacter(bytes.substr(valid)).length;
    if (length == 1) break;
    valid += length;
  }
  return valid;
}

void AppendUtf8(char32_t code, std::string& text) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const utf8proc_ssize_t length =
      utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), length);
}

}  // namespace cairn
