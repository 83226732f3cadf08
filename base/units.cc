#include "base/units.h"

#include <cmath>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"

namespace cairn {
namespace {

struct Quantity {
  double number;
  std::string unit;  // In lower case.
};

// Takes a number and the letters after it from the front of `text`.
std::optional<Quantity> TakeQuantity(std::string_view& text) {
  const auto take_while = [&](auto belongs) {
    text = absl::StripLeadingAsciiWhitespace(text);
    size_t length = 0;
    while (length < text.size() && belongs(text[length])) ++length;
    const std::string_view taken = text.substr(0, length);
    text.remove_prefix(length);
    return taken;
  };
  const std::optional<double> number =
      ParseFloat(take_while([](char c) { return absl::ascii_isdigit(c) || c == '.'; }));
  if (!number) return std::nullopt;
  return Quantity{*number, absl::AsciiStrToLower(take_while(absl::ascii_isalpha))};
}

std::optional<double> SecondsIn(std::string_view unit) {
  if (unit == "ms") return 0.001;
  if (unit == "s" || unit == "sec") return 1;
  if (unit == "m" || unit == "min") return 60;
  if (unit == "h") return 3600;
  if (unit == "d") return 86400;
  return std::nullopt;
}

std::optional<double> ClockSeconds(std::string_view text) {
  const std::vector<std::string_view> parts = absl::StrSplit(text, ':');
  if (parts.size() != 3) return std::nullopt;
  double seconds = 0;
  for (const std::string_view part : parts) {
    const std::optional<int64_t> number = ParseInteger(part);
    if (!number || part.starts_with('-')) return std::nullopt;
    seconds = seconds * 60 + static_cast<double>(*number);
  }
  return seconds;
}

std::optional<double> SummedSeconds(std::string_view text) {
  double seconds = 0;
  do {
    const std::optional<Quantity> quantity = TakeQuantity(text);
    const std::optional<double> unit = quantity ? SecondsIn(quantity->unit) : std::nullopt;
    if (!unit) return std::nullopt;
    seconds += quantity->number * *unit;
  } while (!text.empty());
  return seconds;
}

}  // namespace

absl::StatusOr<int64_t> ParseBytes(std::string_view text) {
  std::string_view rest = text;
  const std::optional<Quantity> quantity = TakeQuantity(rest);
  if (quantity && rest.empty() && !quantity->unit.empty()) {
    const size_t power = std::string_view("bkmgt").find(quantity->unit[0]);
    const std::string suffix = quantity->unit.substr(1);
    if (power != std::string_view::npos &&
        (suffix.empty() || (power > 0 && (suffix == "b" || suffix == "ib")))) {
      const double bytes = std::ldexp(quantity->number, 10 * static_cast<int>(power));
      if (bytes < 0x1p56) return std::llround(bytes);
    }
  }
  return Invalid("'", text, "' is not a size; write a number and a unit, as in 512M or 4G");
}

absl::StatusOr<double> ParseSeconds(std::string_view text) {
  const std::optional<double> seconds =
      text.find(':') == std::string_view::npos ? SummedSeconds(text) : ClockSeconds(text);
  if (seconds && *seconds < 1e10) return *seconds;
  return Invalid("'", text, "' is not a duration; write a number and a unit, as in 90s, 30m or 2h");
}

std::string FormatBytes(int64_t bytes) {
  double number = static_cast<double>(bytes);
  std::string_view units = "BKMGTP";
  for (; number >= 1024 && units.size() > 1; units.remove_prefix(1)) number /= 1024;
  const bool whole = number >= 100 || std::abs(number - std::round(number)) < 0.05;
  return absl::StrFormat("%.*f%c", whole ? 0 : 1, number, units[0]);
}

std::string FormatSeconds(double seconds) {
  if (seconds < 9.95) return absl::StrFormat("%.1fs", seconds);
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return absl::StrFormat("%ds", whole);
  if (whole < 3600) return absl::StrFormat("%dm%02ds", whole / 60, whole % 60);
  if (whole < 86400) return absl::StrFormat("%dh%02dm", whole / 3600, whole / 60 % 60);
  return absl::StrFormat("%dd%02dh", whole / 86400, whole / 3600 % 24);
}

}  // namespace cairn
