// Prepares users' text and numbers for a screen: safe to print, measured and cut to fit.
#pragma once

#include <string>
#include <string_view>

namespace cairn {

// One line of valid UTF-8 in which control characters are spelt out, as in "\x1b" and "\n".
std::string Printable(std::string_view bytes);

// The terminal columns that printable text takes. Colour sequences take none.
int Columns(std::string_view text);

// Printable text cut to `columns`, ending in "…" if something is missing.
std::string Shorten(std::string_view text, int columns);

// A measured number in at most `digits` significant digits, as in "0.0123", "48211" or "1e-5".
std::string FormatNumber(double number, int digits = 4);

}  // namespace cairn
