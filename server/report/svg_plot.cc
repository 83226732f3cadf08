// Draws a chart as an SVG document that needs no script, style sheet or font of its own.
#include <algorithm>
#include <array>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/display.h"
#include "server/report/chart.h"

namespace cairn::report {
namespace {

// Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
constexpr std::array kColors = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                "#e69f00", "#56b4e9", "#333333"};
constexpr std::array kDashes = {"none", "7 4", "2 3", "9 3 2 3"};
constexpr double kCharacterWidth = 7.2;  // An ample mean, at 12 pixels.
constexpr int kLineHeight = 18;
constexpr int kTitleRoom = 34;
constexpr int kAbovePanel = 24;
constexpr int kBelowPanel = 42;

struct Box {
  double left, top, width, height;

  double X(double position) const { return left + position * width; }
  double Y(double position) const { return top + (1 - position) * height; }
};

std::string Escape(std::string_view text) {
  return absl::StrReplaceAll(text,
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

std::string Text(double x, double y, std::string_view text, std::string_view attributes = "") {
  return absl::StrFormat("<text x=\"%.1f\" y=\"%.1f\" %s>%s</text>\n", x, y, attributes,
                         Escape(text));
}

std::string Line(double x1, double y1, double x2, double y2, std::string_view attributes) {
  return absl::StrFormat("<line x1=\"%.1f\" y1=\"%.1f\" x2=\"%.1f\" y2=\"%.1f\" %s/>\n", x1, y1, x2,
                         y2, attributes);
}

std::string Stroke(int style) {
  return absl::StrFormat(R"(stroke="%s" stroke-width="1.8" stroke-dasharray="%s")",
                         kColors[style % kColors.size()],
                         kDashes[style / kColors.size() % kDashes.size()]);
}

int Fitting(double pixels) { return static_cast<int>(pixels / kCharacterWidth); }

std::vector<Tick> ValueTicks(const Axis& values, double height) {
  return values.Ticks(std::max(3, static_cast<int>(height / 32)));
}

std::string Frame(const Box& box, const Axis& steps, const Axis& values) {
  constexpr std::string_view kGrid = R"(stroke="#e4e4e4")";
  std::string svg;
  for (const Tick& tick : steps.Ticks(std::max(2, static_cast<int>(box.width / 70)))) {
    const double x = box.X(tick.position);
    absl::StrAppend(&svg, Line(x, box.Y(1), x, box.Y(0) + 4, kGrid),
                    Text(x, box.Y(0) + 17, tick.label, R"(text-anchor="middle")"));
  }
  for (const Tick& tick : ValueTicks(values, box.height)) {
    const double y = box.Y(tick.position);
    absl::StrAppend(&svg, Line(box.X(0) - 4, y, box.X(1), y, kGrid),
                    Text(box.X(0) - 8, y + 4, tick.label, R"(text-anchor="end")"));
  }
  constexpr std::string_view kAxis = R"(stroke="#666666")";
  return absl::StrCat(svg, Line(box.X(0), box.Y(1), box.X(0), box.Y(0), kAxis),
                      Line(box.X(0), box.Y(0), box.X(1), box.Y(0), kAxis));
}

std::string Curve(const Series& series, const std::vector<std::vector<Position>>& lines,
                  const Box& box) {
  const bool sparse = static_cast<double>(series.values.size()) < box.width / 14;
  std::string svg = absl::StrCat("<g><title>", Escape(series.label), "</title>\n");
  for (const std::vector<Position>& line : lines) {
    std::string points;
    for (const Position at : line) {
      absl::StrAppendFormat(&points, "%.1f,%.1f ", box.X(at.x), box.Y(at.y));
      if (!sparse && line.size() > 1) continue;
      absl::StrAppendFormat(&svg, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"2.5\" fill=\"%s\"/>\n",
                            box.X(at.x), box.Y(at.y), kColors[series.style % kColors.size()]);
    }
    absl::StrAppend(&svg, R"(<polyline fill="none" stroke-linejoin="round" )", Stroke(series.style),
                    " points=\"", points, "\"/>\n");
  }
  return svg + "</g>\n";
}

int LegendHeight(const Panel& panel) {
  return kLineHeight * static_cast<int>(std::min(panel.series.size(), kLegendLength + 1));
}

std::string Legend(const Panel& panel, double left, double top, double width) {
  constexpr double kSample = 30;
  int label_width = 0;
  for (const Series& series : panel.series) {
    label_width = std::max(label_width, Columns(series.label));
  }
  label_width = std::min(label_width, Fitting(width) * 2 / 3);
  const double summary_left = kSample + (label_width + 2) * kCharacterWidth;
  std::string svg;
  double y = top + 12;
  for (size_t i = 0; i < std::min(panel.series.size(), kLegendLength); ++i, y += kLineHeight) {
    const Series& series = panel.series[i];
    absl::StrAppend(
        &svg, Line(left, y - 4, left + kSample - 6, y - 4, Stroke(series.style)),
        Text(left + kSample, y, Shorten(series.label, label_width)),
        Text(left + summary_left, y, Shorten(series.summary, Fitting(width - summary_left)),
             R"(fill="#666666")"));
  }
  if (panel.series.size() > kLegendLength) {
    svg +=
        Text(left + kSample, y, absl::StrCat("and ", panel.series.size() - kLegendLength, " more"));
  }
  return svg;
}

}  // namespace

std::string DrawSvg(const Chart& chart, int width, int height) {
  const int panels = static_cast<int>(chart.panels.size());
  int around = kTitleRoom + 10;
  for (const Panel& panel : chart.panels) around += kAbovePanel + kBelowPanel + LegendHeight(panel);
  // A long legend makes the picture taller, rather than squeeze the curves flat.
  const int drawn = std::max(height - around, height / 2);
  const auto height_of = [&](int p) { return drawn * (panels == 1 ? 1.0 : p == 0 ? 0.72 : 0.28); };

  std::vector<Axis> axes;
  double left = 40;
  for (int p = 0; p < panels; ++p) {
    axes.push_back(ValueAxis(chart.panels[p]));
    for (const Tick& tick : ValueTicks(axes[p], height_of(p))) {
      left = std::max(left, 20 + Columns(tick.label) * kCharacterWidth);
    }
  }
  std::string svg = absl::StrFormat(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="%1$d" height="%2$d" )"
      R"(viewBox="0 0 %1$d %2$d" font-family="sans-serif" font-size="12" fill="#222222">)"
      "\n<title>%3$s</title>\n"
      R"(<rect width="%1$d" height="%2$d" fill="#ffffff"/>)"
      "\n",
      width, around + drawn, Escape(chart.title));
  svg += Text(left, 24, Shorten(chart.title, Fitting((width - left) * 0.7)),
              R"(font-size="16" font-weight="bold")");
  const Axis steps = StepAxis(chart);
  double top = kTitleRoom;
  for (int p = 0; p < panels; ++p) {
    const Panel& panel = chart.panels[p];
    const Box box = {left, top + kAbovePanel, width - left - 30, height_of(p)};
    absl::StrAppend(&svg, Text(left, box.top - 9, panel.title, R"(font-weight="bold")"),
                    Frame(box, steps, axes[p]),
                    Text(box.X(0.5), box.Y(0) + 33, Shorten(chart.step_unit, Fitting(box.width)),
                         R"(text-anchor="middle")"));
    for (const Series& series : panel.series) {
      const int columns = static_cast<int>(box.width);
      svg += Curve(series, Trace(series, panel.logarithmic, steps, axes[p], columns), box);
    }
    top = box.Y(0) + kBelowPanel;
    svg += Legend(panel, left, top, box.width);
    top += LegendHeight(panel);
  }
  return svg + "</svg>\n";
}

}  // namespace cairn::report
