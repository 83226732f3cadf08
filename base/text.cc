#include "base/text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/utf8.h"

namespace cairn {
namespace {

// Edit distance that ignores case and counts swapped neighbours as one typo.
size_t TypoCount(std::string_view a, std::string_view b) {
  const auto same = [&](size_t i, size_t j) {
    return absl::ascii_tolower(a[i]) == absl::ascii_tolower(b[j]);
  };
  std::vector<size_t> two_back(b.size() + 1), previous(b.size() + 1), row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    two_back.swap(previous);
    previous.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min(
          {previous[j] + 1, row[j - 1] + 1, previous[j - 1] + (same(i - 1, j - 1) ? 0 : 1)});
      if (i > 1 && j > 1 && same(i - 1, j - 2) && same(i - 2, j - 1)) {
        row[j] = std::min(row[j], two_back[j - 2] + 1);
      }
    }
  }
  return row.back();
}

template <typename Number>
std::optional<Number> ParseWhole(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return number;
}

}  // namespace

std::string Suggest(std::string_view given, const std::vector<std::string>& valid) {
  if (valid.empty()) return "there are none to choose from";
  constexpr size_t kCompared = 200;
  const std::string* nearest = nullptr;
  size_t fewest = std::max<size_t>(1, (given.size() + 1) / 3) + 1;
  for (const std::string& name : valid) {
    if (name == given || std::max(name.size(), given.size()) > kCompared) continue;
    size_t typos = TypoCount(given, name);
    const bool shortened = std::min(name.size(), given.size()) >= 3 &&
                           (name.starts_with(given) || given.starts_with(name));
    if (shortened && nearest == nullptr) typos = std::min(typos, fewest - 1);
    if (typos < fewest) {
      fewest = typos;
      nearest = &name;
    }
  }
  if (nearest != nullptr) return absl::StrCat("did you mean '", *nearest, "'?");
  const size_t shown = std::min<size_t>(valid.size(), 20);
  return absl::StrCat("choose from ", absl::StrJoin(valid.begin(), valid.begin() + shown, ", "),
                      shown < valid.size() ? ", ..." : "");
}

std::string ToValidUtf8(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    const size_t valid = ValidUtf8Bytes(bytes);
    text += bytes.substr(0, valid);
    if (valid == bytes.size()) break;
    AppendUtf8(U'\uFFFD', text);
    bytes.remove_prefix(valid + 1);
  }
  return text;
}

std::string ShortestText(double number) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), number).ptr};
}

std::optional<double> ParseFloat(std::string_view text) {
  const std::optional<double> number = ParseWhole<double>(text);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

std::optional<int64_t> ParseInteger(std::string_view text) {
  if (const std::optional<int64_t> exact = ParseWhole<int64_t>(text)) return exact;
  const std::optional<double> number = ParseFloat(text);
  if (!number || *number != std::floor(*number) || std::abs(*number) > 0x1p53) return std::nullopt;
  return static_cast<int64_t>(*number);
}

std::optional<bool> ParseBool(std::string_view text) {
  const std::string word = absl::AsciiStrToLower(text);
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return std::nullopt;
}

}  // namespace cairn
