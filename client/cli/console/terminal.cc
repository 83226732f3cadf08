#include "client/cli/console/terminal.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/display.h"
#include "base/environment.h"
#include "storage/files/file.h"

namespace cairn::cli {
namespace {

// One long cell should not push all other rows apart.
constexpr int kWidestColumn = 60;

struct Output {
  std::string pending;
  bool written = false;
  int error = 0;
};

Output& StandardOutput() {
  static auto& output = *new Output;
  return output;
}

// Returns errno, or 0.
int WriteTo(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t length = write(descriptor, bytes.data(), bytes.size());
    if (length >= 0) {
      bytes.remove_prefix(length);
    } else if (errno == EAGAIN) {
      pollfd writable = {.fd = descriptor, .events = POLLOUT};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

}  // namespace

void Write(std::string_view bytes) {
  StandardOutput().pending += bytes;
  StandardOutput().written = true;
}

absl::Status Flush() {
  Output& output = StandardOutput();
  if (output.error == 0) output.error = WriteTo(STDOUT_FILENO, output.pending);
  output.pending.clear();
  return output.error == 0 ? absl::OkStatus() : FileError(output.error, "write", "the output");
}

bool HasWritten() { return StandardOutput().written; }

void WriteError(std::string_view bytes) { WriteTo(STDERR_FILENO, bytes); }

void Warn(std::string_view message) { WriteError("cairn: " + Indent(message, "")); }

std::string Indent(std::string_view text, std::string_view prefix) {
  std::string lines;
  for (std::string_view line : absl::StrSplit(absl::StripTrailingAsciiWhitespace(text), '\n')) {
    line = absl::StripTrailingAsciiWhitespace(line);
    line.remove_prefix(line.rfind('\r') + 1);  // Of a progress bar, only its last state.
    absl::StrAppend(&lines, prefix, Printable(absl::StrReplaceAll(line, {{"\t", "    "}})), "\n");
  }
  return lines;
}

bool IsTerminal() {
  static const bool terminal = isatty(STDOUT_FILENO) == 1 && EnvironmentVariable("TERM") != "dumb";
  return terminal;
}

bool UsesColor() {
  static const bool color = IsTerminal() && EnvironmentVariable("NO_COLOR").empty();
  return color;
}

Screen ScreenSize() {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0) return {100, 30};
  return {size.ws_col, size.ws_row};
}

std::string Paint(std::string_view text, Style style) {
  if (!UsesColor() || text.empty() || style == Style::kPlain) return std::string(text);
  return absl::StrCat("\x1b[", static_cast<int>(style), "m", text, "\x1b[0m");
}

std::string Pad(std::string_view text, int columns) {
  return std::string(text).append(std::max(columns - Columns(text), 0), ' ');
}

std::vector<std::string> Table::Lines() const {
  std::vector<int> widths(header_.size());
  for (const std::vector<std::string>& row : rows_) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], std::min(Columns(row[i]), kWidestColumn));
    }
  }
  for (size_t i = 0; i < header_.size(); ++i) {
    if (widths[i] > 0) widths[i] = std::max(widths[i], Columns(header_[i]));
  }
  const auto join = [&](const std::vector<std::string>& row) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      if (widths[i] > 0) absl::StrAppend(&line, Pad(row[i], widths[i]), "  ");
    }
    absl::StripTrailingAsciiWhitespace(&line);
    return line;
  };
  std::vector<std::string> lines;
  lines.reserve(rows_.size() + 1);
  if (!header_.empty() && !rows_.empty()) lines.push_back(Paint(join(header_), Style::kDim));
  for (const std::vector<std::string>& row : rows_) lines.push_back(join(row));
  return lines;
}

void Table::Print(std::string_view prefix) const {
  for (const std::string& line : Lines()) PrintLine(prefix, line);
}

}  // namespace cairn::cli
