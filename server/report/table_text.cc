// Writes a table for a terminal, Markdown, a spreadsheet or LaTeX, where users' text stays text.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/display.h"
#include "base/text.h"
#include "server/report/table.h"

namespace cairn::report {
namespace {

struct Cell {
  std::string text;  // Not yet escaped.
  bool number = false;
  bool best = false;
  bool partial = false;
  bool interval = false;
};

struct Grid {
  std::vector<std::vector<Cell>> rows;  // The header first.
  std::vector<bool> right_aligned;      // By column.
};

using Lines = std::vector<std::vector<std::string>>;

Cell ValueCell(const v1::TableCell& source, std::optional<int> decimals, bool exact) {
  const std::string& json = source.json();
  Cell cell = {.text = json, .best = source.best(), .partial = source.partial()};
  if (json.starts_with('"')) cell.text = nlohmann::json::parse(json).get<std::string>();
  const std::optional<double> number = ParseFloat(json);
  cell.number = number.has_value();
  const bool is_count = json.find_first_of(".eE") == std::string::npos;
  if (!number || is_count) return cell;
  if (decimals) {
    cell.text = absl::StrFormat("%.*f", *decimals, *number);
  } else if (!exact) {
    cell.text = FormatNumber(*number);
  }
  return cell;
}

// As "[low, high]", or for a spreadsheet as two cells.
void AppendInterval(const std::array<std::string, 2>& ends, std::optional<int> decimals, bool apart,
                    std::vector<Cell>& cells) {
  std::vector<Cell> both;
  for (const std::string& end : ends) {
    v1::TableCell source;
    source.set_json(end);
    both.push_back(ValueCell(source, decimals, /*exact=*/apart));
  }
  if (apart) {
    cells.insert(cells.end(), both.begin(), both.end());
  } else {
    cells.push_back(
        {.text = absl::StrCat("[", both[0].text, ", ", both[1].text, "]"), .interval = true});
  }
}

bool HasStaleCell(const v1::TableRow& row) {
  return std::ranges::any_of(row.cells(), &v1::TableCell::stale);
}

std::string StateWord(const v1::TableRow& row) {
  if (row.state() == v1::JOB_STATE_DONE && HasStaleCell(row)) return "stale";
  return absl::StrCat(
      absl::AsciiStrToLower(absl::StripPrefix(v1::JobState_Name(row.state()), "JOB_STATE_")),
      HasStaleCell(row) ? " and stale" : "");
}

Grid MakeGrid(const v1::GetTableResponse& table, std::optional<int> decimals, bool exact) {
  const auto unfinished = [](const v1::TableRow& row) { return row.state() != v1::JOB_STATE_DONE; };
  const bool with_state = std::ranges::any_of(table.rows(), unfinished) ||
                          std::ranges::any_of(table.rows(), HasStaleCell) ||
                          table.value_columns().empty();
  Grid grid = {.rows = {{}}};
  for (const std::string& name : table.label_columns()) grid.rows[0].push_back({name});
  std::vector<bool> in_two_columns;
  for (int i = 0; i < table.value_columns_size(); ++i) {
    const std::string& name = table.value_columns(i);
    const auto fits = [&](const v1::TableRow& row) {
      return row.cells(i).json().empty() || IntervalOf(name, row.cells(i).json());
    };
    in_two_columns.push_back(exact && name.ends_with("_interval") &&
                             std::ranges::all_of(table.rows(), fits));
    grid.rows[0].push_back({in_two_columns[i] ? name + ".low" : name});
    if (in_two_columns[i]) grid.rows[0].push_back({name + ".high"});
  }
  if (with_state) grid.rows[0].push_back({"state"});
  grid.right_aligned.resize(grid.rows[0].size());
  for (const v1::TableRow& row : table.rows()) {
    std::vector<Cell>& cells = grid.rows.emplace_back();
    for (const std::string& label : row.labels()) {
      cells.push_back({label, ParseFloat(label).has_value()});
    }
    for (int i = 0; i < row.cells_size(); ++i) {
      const auto ends = IntervalOf(table.value_columns(i), row.cells(i).json());
      if (ends || in_two_columns[i]) {
        AppendInterval(ends.value_or(std::array<std::string, 2>()), decimals, in_two_columns[i],
                       cells);
      } else {
        cells.push_back(ValueCell(row.cells(i), decimals, exact));
      }
    }
    if (with_state) cells.push_back({StateWord(row)});
    for (size_t i = 0; i < cells.size(); ++i) {
      if (cells[i].number) grid.right_aligned[i] = true;
    }
  }
  return grid;
}

// Each cell as `write` has it, padded to the width of its column.
template <typename Write>
Lines Align(const Grid& grid, const Write& write) {
  constexpr int kNarrowest = 3;  // As Markdown's rule needs.
  Lines lines;
  std::vector<int> widths(grid.right_aligned.size(), kNarrowest);
  for (const std::vector<Cell>& row : grid.rows) {
    std::vector<std::string>& line = lines.emplace_back();
    for (size_t i = 0; i < row.size(); ++i) {
      line.push_back(write(row[i], i));
      widths[i] = std::max(widths[i], Columns(line[i]));
    }
  }
  for (std::vector<std::string>& line : lines) {
    for (size_t i = 0; i < line.size(); ++i) {
      line[i].insert(grid.right_aligned[i] ? 0 : line[i].size(), widths[i] - Columns(line[i]), ' ');
    }
  }
  return lines;
}

std::string Marked(const Cell& cell, const std::string& text, std::string_view before_best,
                   std::string_view after_best) {
  if (cell.best) return absl::StrCat(before_best, text, after_best);
  return cell.partial ? "(" + text + ")" : text;
}

std::string Footnote(const v1::GetTableResponse& table, const Grid& grid) {
  const auto any = [&](bool Cell::* mark) {
    return std::ranges::any_of(grid.rows, [&](const auto& row) {
      return std::ranges::any_of(row, [&](const Cell& cell) { return cell.*mark; });
    });
  };
  std::vector<std::string> notes;
  for (const v1::Label& label : table.constants()) {
    notes.push_back(label.axis() + "=" + label.value());
  }
  if (any(&Cell::best)) {
    notes.push_back(table.maximized().empty()
                        ? "* lowest"
                        : "* lowest, but highest of " + absl::StrJoin(table.maximized(), ", "));
  }
  if (any(&Cell::partial)) notes.emplace_back("(so far)");
  return notes.empty() ? "" : "\n" + Printable(absl::StrJoin(notes, "  ")) + "\n";
}

std::string AsText(const v1::GetTableResponse& table, const Grid& grid) {
  // Numbers leave room for the mark, so that their digits line up.
  const auto write = [&](const Cell& cell, size_t column) {
    const bool room = grid.right_aligned[column] && !cell.best && !cell.partial;
    return Marked(cell, Printable(cell.text), "", "*") + (room ? " " : "");
  };
  std::string text;
  for (const std::vector<std::string>& line : Align(grid, write)) {
    absl::StrAppend(&text, absl::StripTrailingAsciiWhitespace(absl::StrJoin(line, "  ")), "\n");
  }
  return text + Footnote(table, grid);
}

std::string EscapeMarkdown(const Cell& cell) {
  if (cell.number) return cell.text;
  std::string escaped;
  for (const char c : Printable(cell.text)) {
    if (std::string_view(R"(\`*_[]<>|&~$!:@#)").find(c) != std::string::npos) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

std::string AsMarkdown(const Grid& grid) {
  Lines lines = Align(grid, [](const Cell& cell, size_t) {
    return Marked(cell, EscapeMarkdown(cell), "**", "**");
  });
  std::vector<std::string> rule;
  rule.reserve(lines[0].size());
  for (size_t i = 0; i < lines[0].size(); ++i) {
    rule.push_back(std::string(Columns(lines[0][i]) - 1, '-') +
                   (grid.right_aligned[i] ? ":" : "-"));
  }
  lines.insert(lines.begin() + 1, rule);
  std::string text;
  for (const auto& line : lines) absl::StrAppend(&text, "| ", absl::StrJoin(line, " | "), " |\n");
  return text;
}

// A spreadsheet takes text that begins with a sign for a formula, even in quotes. An apostrophe
// before it makes it text.
std::string CsvField(const Cell& cell) {
  if (cell.number && !cell.text.starts_with('+')) return cell.text;
  const std::string_view start = absl::StripLeadingAsciiWhitespace(cell.text);
  const bool formula = start.find_first_of("=+-@") == 0 || cell.text.find_first_of("\t\r") == 0;
  std::string text = formula ? "'" + cell.text : cell.text;
  if (text.find_first_of(",;\"\t\r\n") == std::string::npos) return text;
  return "\"" + absl::StrReplaceAll(text, {{"\"", "\"\""}}) + "\"";
}

std::string AsCsv(const Grid& grid) {
  std::string text;
  for (const std::vector<Cell>& row : grid.rows) {
    for (size_t i = 0; i < row.size(); ++i) text += (i > 0 ? "," : "") + CsvField(row[i]);
    text += "\n";
  }
  return text;
}

// Brackets and stars are braced because the `\\` before a row would take them for its own.
std::string EscapeLatex(const Cell& cell) {
  if (cell.number) return cell.text.starts_with('-') ? "$-$" + cell.text.substr(1) : cell.text;
  if (cell.interval)
    return absl::StrReplaceAll(cell.text, {{"[-", "{[}$-$"}, {"[", "{[}"}, {" -", " $-$"}});
  return absl::StrReplaceAll(Printable(cell.text), {{"\\", R"(\textbackslash{})"},
                                                    {"~", R"(\textasciitilde{})"},
                                                    {"^", R"(\textasciicircum{})"},
                                                    {"<", R"(\textless{})"},
                                                    {">", R"(\textgreater{})"},
                                                    {"|", R"(\textbar{})"},
                                                    {"&", R"(\&)"},
                                                    {"%", R"(\%)"},
                                                    {"$", R"(\$)"},
                                                    {"#", R"(\#)"},
                                                    {"_", R"(\_)"},
                                                    {"{", R"(\{)"},
                                                    {"}", R"(\})"},
                                                    {"[", "{[}"},
                                                    {"]", "{]}"},
                                                    {"*", "{*}"},
                                                    {"--", "-{}-{}"}});
}

std::string AsLatex(const Grid& grid) {
  const Lines lines = Align(grid, [](const Cell& cell, size_t) {
    return Marked(cell, EscapeLatex(cell), R"(\textbf{)", "}");
  });
  std::string text = R"(\begin{tabular}{)";
  for (const bool right : grid.right_aligned) text += right ? 'r' : 'l';
  text += "}\n\\hline\n";
  for (size_t i = 0; i < lines.size(); ++i) {
    absl::StrAppend(&text, absl::StrJoin(lines[i], " & "), " \\\\\n", i == 0 ? "\\hline\n" : "");
  }
  return text + "\\hline\n\\end{tabular}\n";
}

}  // namespace

std::optional<std::array<std::string, 2>> IntervalOf(std::string_view name, std::string_view json) {
  if (!name.ends_with("_interval") || !json.starts_with('[')) return std::nullopt;
  const auto ends = nlohmann::json::parse(json, nullptr, /*allow_exceptions=*/false);
  if (ends.size() != 2 || !ends[0].is_number() || !ends[1].is_number()) return std::nullopt;
  return std::array{ends[0].dump(), ends[1].dump()};
}

std::string WriteTable(const v1::GetTableResponse& table, v1::TableFormat format,
                       std::optional<int> decimals) {
  const Grid grid = MakeGrid(table, decimals, /*exact=*/format == v1::TABLE_FORMAT_CSV);
  switch (format) {
    case v1::TABLE_FORMAT_MARKDOWN:
      return AsMarkdown(grid);
    case v1::TABLE_FORMAT_CSV:
      return AsCsv(grid);
    case v1::TABLE_FORMAT_LATEX:
      return AsLatex(grid);
    default:
      return AsText(table, grid);
  }
}

}  // namespace cairn::report
