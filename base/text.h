// Reads the numbers and truth values that users type, and makes their text fit for messages.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cairn {

// The end of a message about the unknown name `given`: "did you mean 'x'?" if one of `valid` is
// close to it, else a list of (the first few of) them.
std::string Suggest(std::string_view given, const std::vector<std::string>& valid);

// `bytes` with each byte that is not part of well-formed UTF-8 replaced by U+FFFD.
std::string ToValidUtf8(std::string_view bytes);

// The shortest decimal text that reads back as exactly `number`.
std::string ShortestText(double number);

// Decimal numbers, with an optional sign; nothing if `text` as a whole is not one. An integer may
// be spelt as a whole float ("1e3"). Infinities and NaN are not numbers here.
std::optional<double> ParseFloat(std::string_view text);
std::optional<int64_t> ParseInteger(std::string_view text);

// true/yes/on and false/no/off, in any case.
std::optional<bool> ParseBool(std::string_view text);

}  // namespace cairn
