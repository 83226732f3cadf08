// Written by `./dev generate` from the declarations in proto/spec.
#pragma once

#include <string>
#include <string_view>

namespace cairn::params {

struct Normalize {
  enum class LetterCase { kKeep, kLower, kUpper };
  enum class Punctuation { kKeep, kRemove };
  enum class Unicode { kKeep, kNfc, kNfkc, kNfd, kNfkd };

  LetterCase letter_case = LetterCase::kKeep;
  Punctuation punctuation = Punctuation::kKeep;
  std::string keep;
  Unicode unicode = Unicode::kKeep;

  bool operator==(const Normalize&) const = default;
};
std::string_view NameOf(Normalize::LetterCase value);
std::string_view NameOf(Normalize::Punctuation value);
std::string_view NameOf(Normalize::Unicode value);

}  // namespace cairn::params
