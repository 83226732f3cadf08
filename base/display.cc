#include "base/display.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/text.h"

namespace cairn {
namespace {

struct Character {
  char32_t code;
  size_t length;
};

Character FirstCharacter(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0xC0) return {lead, 1};
  const size_t length = std::min<size_t>(text.size(), lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4);
  char32_t code = lead & (0x7F >> length);
  for (size_t i = 1; i < length; ++i) code = code << 6 | (text[i] & 0x3F);
  return {code, length};
}

// wcwidth would need a locale, so these are the large blocks of combining and wide characters.
int CharacterColumns(char32_t code) {
  const auto within = [&](char32_t first, char32_t last) { return code >= first && code <= last; };
  if (within(0x300, 0x36F) || within(0x200B, 0x200F) || within(0xFE00, 0xFE0F)) return 0;
  const bool wide = within(0x1100, 0x115F) || within(0x2E80, 0xA4CF) || within(0xAC00, 0xD7A3) ||
                    within(0xF900, 0xFAFF) || within(0xFF00, 0xFF60) || within(0x1F300, 0x1FAFF) ||
                    within(0x20000, 0x3FFFD);
  return wide ? 2 : 1;
}

struct Glyph {
  int columns;
  size_t length;
};

Glyph FirstGlyph(std::string_view text) {
  if (text[0] == '\x1b') return {0, std::min(text.find('m'), text.size() - 1) + 1};
  const Character character = FirstCharacter(text);
  return {CharacterColumns(character.code), character.length};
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
