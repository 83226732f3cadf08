// Standard output and error. Callers make users' text printable before it gets here, except in
// Warn.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace cairn::cli {

// Output is kept until Flush, so that a slow reader, such as a pager, never keeps the database
// open. One thread at a time may print.
void Write(std::string_view bytes);
absl::Status Flush();  // Reports any failure to write so far.
bool HasWritten();

template <typename... Parts>
void PrintLine(const Parts&... parts) {
  Write(absl::StrCat(parts..., "\n"));
}

// To standard error, at once.
void WriteError(std::string_view bytes);
void Warn(std::string_view message);  // As "cairn: MESSAGE".

// Each line of `text`, made printable and put after `prefix`.
std::string Indent(std::string_view text, std::string_view prefix);

bool IsTerminal();  // Standard output is one that can redraw lines.
bool UsesColor();

struct Screen {
  int columns;
  int rows;
};
Screen ScreenSize();  // 100 by 30 without a terminal.

enum class Style {
  kPlain = 0,
  kBold = 1,
  kDim = 2,
  kRed = 31,
  kGreen = 32,
  kYellow = 33,
  kCyan = 36
};
std::string Paint(std::string_view text, Style style);

// Pads `text` with spaces to `columns`.
std::string Pad(std::string_view text, int columns);

// Rows of printable cells, in aligned columns. A column that is empty throughout takes no room.
class Table {
 public:
  // Without a `header` there is none.
  explicit Table(std::vector<std::string> header = {}) : header_(std::move(header)) {}

  void Add(std::vector<std::string> row) { rows_.push_back(std::move(row)); }
  bool empty() const { return rows_.empty(); }
  std::vector<std::string> Lines() const;
  void Print(std::string_view prefix = "") const;

 private:
  std::vector<std::string> header_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace cairn::cli
