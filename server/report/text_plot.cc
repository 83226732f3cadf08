// Draws a chart with braille dots. Markers tell the series apart where there is no colour.
#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/display.h"
#include "server/report/chart.h"

namespace cairn::report {
namespace {

constexpr std::string_view kMarkers = "ox+*#@%&ABCDEFGHIJKLMNPQ";
constexpr std::array kColors = {"36", "33", "35", "32", "31", "34"};

char MarkerOf(int style) { return kMarkers[style % kMarkers.size()]; }

std::string Paint(std::string_view text, int style, bool color) {
  if (!color) return std::string(text);
  return absl::StrCat("\x1b[", kColors[style % kColors.size()], "m", text, "\x1b[0m");
}

std::string Spaces(int count) { return std::string(std::max(count, 0), ' '); }  // NOLINT

// Each character has 2 by 4 dots.
class Canvas {
 public:
  Canvas(int columns, int rows) : columns_(columns), rows_(rows), cells_(columns * rows) {}

  int Column(double x) const { return DotX(x) / 2; }
  int Row(double y) const { return DotY(y) / 4; }

  void Line(Position from, Position to, int style) {
    constexpr int kBits[2][4] = {{0x01, 0x02, 0x04, 0x40}, {0x08, 0x10, 0x20, 0x80}};
    const int length =
        std::max({std::abs(DotX(to.x) - DotX(from.x)), std::abs(DotY(to.y) - DotY(from.y)), 1});
    for (int i = 0; i <= length; ++i) {
      const double along = static_cast<double>(i) / length;
      const int x = DotX(std::lerp(from.x, to.x, along));
      const int y = DotY(std::lerp(from.y, to.y, along));
      Cell& cell = cells_[y / 4 * columns_ + x / 2];
      cell.dots |= kBits[x % 2][y % 4];
      if (!cell.marked) cell.style = style;
    }
  }

  // False if another marker is there.
  bool Mark(Position at, int style) {
    Cell& cell = cells_[Row(at.y) * columns_ + Column(at.x)];
    if (cell.marked) return false;
    cell = {.style = style, .marked = true};
    return true;
  }

  std::string Text(int row, bool color) const {
    std::string text;
    for (int column = 0; column < columns_; ++column) {
      const Cell& cell = cells_[row * columns_ + column];
      const std::string braille = {'\xE2', static_cast<char>(0xA0 | cell.dots >> 6),
                                   static_cast<char>(0x80 | (cell.dots & 0x3F))};
      if (cell.marked) {
        text += Paint(std::string(1, MarkerOf(cell.style)), cell.style, color);
      } else {
        text += cell.dots == 0 ? " " : Paint(braille, cell.style, color);
      }
    }
    absl::StripTrailingAsciiWhitespace(&text);
    return text;
  }

 private:
  struct Cell {
    int dots = 0;
    int style = 0;
    bool marked = false;
  };

  int DotX(double x) const { return static_cast<int>(std::lround(x * (columns_ * 2 - 1))); }
  int DotY(double y) const { return static_cast<int>(std::lround((1 - y) * (rows_ * 4 - 1))); }

  int columns_;
  int rows_;
  std::vector<Cell> cells_;
};

void DrawSeries(const std::vector<std::vector<Position>>& lines, int style, int spacing,
                Canvas& canvas) {
  // Staggered, so that series that overlap each show their marker.
  int next_marker = style * 3 % spacing;
  for (const std::vector<Position>& line : lines) {
    for (size_t i = 0; i < line.size(); ++i) {
      canvas.Line(line[i == 0 ? 0 : i - 1], line[i], style);
      const int column = canvas.Column(line[i].x);
      const bool due =
          column >= next_marker || line.size() == 1 || &line[i] == &lines.back().back();
      if (due && canvas.Mark(line[i], style)) next_marker = column + spacing;
    }
  }
}

std::string StepScale(const Axis& steps, const Canvas& canvas, int margin, int columns) {
  std::vector<bool> ticked(columns);
  std::string labels;
  for (const Tick& tick : steps.Ticks(std::max(2, columns / 8))) {
    const int column = canvas.Column(tick.position);
    const int length = Columns(tick.label);
    const int start = margin + 1 + std::min(column - length / 2, columns - length);
    if (start <= Columns(labels)) continue;
    ticked[column] = true;
    absl::StrAppend(&labels, Spaces(start - Columns(labels)), tick.label);
  }
  std::string text = Spaces(margin) + "└";
  for (const bool tick : ticked) text += tick ? "┬" : "─";
  return absl::StrCat(text, "\n", labels, "\n");
}

std::string Legend(const Chart& chart, int width, bool color) {
  int label_width = 0;
  for (const Panel& panel : chart.panels) {
    for (const Series& series : panel.series) {
      label_width = std::max(label_width, Columns(series.label));
    }
  }
  label_width = std::min(label_width, width - 16);
  std::string text;
  for (const Panel& panel : chart.panels) {
    if (&panel != &chart.panels.front() && panel.series.size() > 1) {
      absl::StrAppend(&text, panel.title, "\n");
    }
    for (size_t i = 0; i < std::min(panel.series.size(), kLegendLength); ++i) {
      const Series& series = panel.series[i];
      const std::string label = Shorten(series.label, label_width);
      const std::string line =
          absl::StrCat(" ", Paint(std::string(1, MarkerOf(series.style)), series.style, color), " ",
                       label, Spaces(label_width - Columns(label) + 2), series.summary);
      absl::StrAppend(&text, Shorten(line, width), "\n");
    }
    if (panel.series.size() > kLegendLength) {
      absl::StrAppend(&text, "   and ", panel.series.size() - kLegendLength, " more\n");
    }
  }
  return text;
}

}  // namespace

std::string DrawText(const Chart& chart, int width, int height, bool color) {
  const std::string legend = Legend(chart, width, color);
  const int panels = static_cast<int>(chart.panels.size());
  // A long legend may make the plot taller than asked, rather than squeeze the curves flat.
  const int legend_rows = std::min(static_cast<int>(std::ranges::count(legend, '\n')), height / 4);
  const int all_rows = std::max(height - legend_rows - 3 * panels - 1, 6);
  const int lower_rows = panels == 1 ? 0 : std::max(3, all_rows / 4);
  const auto rows_of = [&](int panel) { return panel == 0 ? all_rows - lower_rows : lower_rows; };

  std::vector<Axis> axes;
  std::vector<std::vector<Tick>> ticks;
  int margin = 0;
  for (int p = 0; p < panels; ++p) {
    axes.push_back(ValueAxis(chart.panels[p]));
    ticks.push_back(axes[p].Ticks(rows_of(p) / 2 + 1));
    for (const Tick& tick : ticks[p]) margin = std::max(margin, Columns(tick.label) + 1);
  }
  const int columns = std::max(width - margin - 1, 4);
  const Axis steps = StepAxis(chart);

  std::string text;
  for (int p = 0; p < panels; ++p) {
    const Panel& panel = chart.panels[p];
    Canvas canvas(columns, rows_of(p));
    const int spacing = panel.series.size() == 1 ? columns : 10;
    for (const Series& series : panel.series) {
      DrawSeries(Trace(series, panel.logarithmic, steps, axes[p], columns * 2), series.style,
                 spacing, canvas);
    }
    std::vector<std::string> labels(rows_of(p));
    for (const Tick& tick : ticks[p]) labels[canvas.Row(tick.position)] = tick.label;
    const std::string title = p == 0 ? absl::StrCat(chart.title, " · ", panel.title) : panel.title;
    absl::StrAppend(&text, color ? "\x1b[1m" : "", Shorten(title, width),
                    color ? "\x1b[0m\n" : "\n");
    for (int row = 0; row < rows_of(p); ++row) {
      absl::StrAppend(&text, Spaces(margin - 1 - Columns(labels[row])), labels[row],
                      labels[row].empty() ? " │" : " ┤", canvas.Text(row, color), "\n");
    }
    text += StepScale(steps, canvas, margin, columns);
  }
  const std::string unit = Shorten(chart.step_unit, columns);
  return absl::StrCat(text, Spaces(margin + 1 + (columns - Columns(unit)) / 2), unit, "\n", legend);
}

}  // namespace cairn::report
