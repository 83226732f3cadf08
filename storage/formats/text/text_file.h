// Text and tables as editors and spreadsheets save them.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "storage/files/file.h"

namespace cairn::formats {

// The file as UTF-8 with "\n" line ends and no byte order mark. It may be gzipped, and UTF-8 or
// UTF-16; any other encoding is an error, since a guess would change transcripts unnoticed.
absl::StatusOr<std::string> ReadTextFile(const fs::path& path);

// The same text line by line, for a file of any size. Lines count from 1, and lack their ends. One
// of more than `max_line_bytes` is an error.
absl::Status ForEachTextLine(
    const fs::path& path, size_t max_line_bytes,
    const std::function<absl::Status(int64_t number, std::string_view line)>& visit);

// The words of `text` between single spaces. Each of Unicode's spaces separates words.
std::string CollapseSpaces(std::string_view text);

// The code points of well-formed UTF-8, one view each.
std::vector<std::string_view> SplitCharacters(std::string_view text);

// What lies between Unicode's spaces, one view each.
std::vector<std::string_view> SplitWords(std::string_view text);

// Takes one row from the front of `text`, and returns its cells without surrounding blanks. A cell
// is quoted only if it is so from end to end; other quotes are text, as they are in most TSV files.
// Only if `multiline` may a quoted cell hold line ends.
std::vector<std::string> TakeRow(std::string_view& text, char delimiter, bool multiline);

}  // namespace cairn::formats
