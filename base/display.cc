#include "base/display.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/text.h"
#include "base/utf8.h"

namespace cairn {
namespace {

// One character, or one whole colour sequence.
struct Glyph {
  int columns;
  size_t length;
};

Glyph FirstGlyph(std::string_view text) {
  if (text[0] == '\x1b') return {0, std::min(text.find('m'), text.size() - 1) + 1};
  const auto [code, length] = FirstCharacter(text);
  return {utf8proc_charwidth(static_cast<utf8proc_int32_t>(code)), length};
}

}  // namespace

std::string Printable(std::string_view bytes) {
  if (std::ranges::all_of(bytes, [](char c) { return c >= ' ' && c <= '~'; })) {
    return std::string(bytes);
  }
  const std::string valid = ToValidUtf8(bytes);
  std::string text;
  for (std::string_view rest = valid; !rest.empty();) {
    const auto [code, length] = FirstCharacter(rest);
    // These break a line or turn its direction, and so could make a name look like another.
    const bool reorders = (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
    if (code == '\n' || code == '\t' || code == '\r') {
      text += code == '\n' ? "\\n" : code == '\t' ? "\\t" : "\\r";
    } else if (code < 0x20 || (code >= 0x7F && code < 0xA0)) {
      absl::StrAppendFormat(&text, "\\x%02x", static_cast<int>(code));
    } else if (reorders || code == 0xFFFE || code == 0xFFFF) {  // XML forbids the last two.
      absl::StrAppendFormat(&text, "\\u%04x", static_cast<int>(code));
    } else {
      text += rest.substr(0, length);
    }
    rest.remove_prefix(length);
  }
  return text;
}

int Columns(std::string_view text) {
  int columns = 0;
  while (!text.empty()) {
    const Glyph glyph = FirstGlyph(text);
    columns += glyph.columns;
    text.remove_prefix(glyph.length);
  }
  return columns;
}

std::string Shorten(std::string_view text, int columns) {
  if (Columns(text) <= columns) return std::string(text);
  std::string kept;
  bool full = false;
  for (int used = 0; !text.empty();) {
    const Glyph glyph = FirstGlyph(text);
    used += glyph.columns;
    if (!full && used >= columns) {
      kept += "…";
      full = true;
    }
    // Colours that were begun must still end.
    if (!full || text[0] == '\x1b') kept += text.substr(0, glyph.length);
    text.remove_prefix(glyph.length);
  }
  return kept;
}

std::string FormatNumber(double number, int digits) {
  if (std::isnan(number)) return "nan";
  if (std::abs(number) >= std::pow(10, digits - 1) && std::abs(number) < 1e7) {
    return absl::StrFormat("%.0f", number);
  }
  return absl::StrReplaceAll(absl::StrFormat("%.*g", digits, number),
                             {{"e+0", "e"}, {"e+", "e"}, {"e-0", "e-"}});
}

}  // namespace cairn
