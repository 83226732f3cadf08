#include "base/shell_word.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/display.h"

namespace cairn {

std::string SingleQuoted(std::string_view text) {
  return absl::StrCat("'", absl::StrReplaceAll(text, {{"'", R"('\'')"}}), "'");
}

std::string ShellWord(std::string_view text) {
  const auto safe = [](unsigned char c) {
    return absl::ascii_isalnum(c) || c >= 0x80 ||
           std::string_view("_-./").find(c) != std::string::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, safe)) return Printable(text);
  return Printable(SingleQuoted(text));
}

}  // namespace cairn
