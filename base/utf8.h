// Reading and writing single characters of UTF-8, by way of utf8proc.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace cairn {

struct Utf8Character {
  char32_t code;
  size_t length;  // In bytes.
};

// The character that `bytes` starts with. A byte that starts no well-formed character is read as
// U+FFFD with a length of 1. `bytes` must not be empty.
Utf8Character FirstCharacter(std::string_view bytes);

// How many bytes at the front of `bytes` are well-formed UTF-8.
size_t ValidUtf8Bytes(std::string_view bytes);

void AppendUtf8(char32_t code, std::string& text);

}  // namespace cairn
