// Lays a chart out on a canvas.
#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "base/display.h"
#include "server/report/canvas.h"

namespace cairn::report {
namespace {

using Anchor = Lettering::Anchor;

// Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
constexpr std::array<Color, 7> kColors = {0x0072b2, 0xd55e00, 0x009e73, 0xcc79a7,
                                          0xe69f00, 0x56b4e9, 0x333333};
constexpr std::array<float, 2> kDashed = {7, 4};
constexpr std::array<float, 2> kDotted = {2, 3};
constexpr std::array<float, 4> kDashDotted = {9, 3, 2, 3};
constexpr std::array<std::span<const float>, 4> kDashes = {{{}, kDashed, kDotted, kDashDotted}};
constexpr Color kGrey = 0x666666;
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

Pen PenFor(int style) {
  return {kColors[style % kColors.size()], 1.8, kDashes[style / kColors.size() % kDashes.size()]};
}

void DrawRule(Canvas& canvas, Position from, Position to, const Pen& pen) {
  canvas.Line(std::array{from, to}, pen);
}

int Fitting(double pixels) { return static_cast<int>(pixels / kCharacterWidth); }

std::vector<Tick> ValueTicks(const Axis& values, double height) {
  return values.Ticks(std::max(3, static_cast<int>(height / 32)));
}

void DrawFrame(Canvas& canvas, const Box& box, const Axis& steps, const Axis& values) {
  constexpr Pen kGrid = {0xe4e4e4};
  for (const Tick& tick : steps.Ticks(std::max(2, static_cast<int>(box.width / 70)))) {
    const double x = box.X(tick.position);
    DrawRule(canvas, {x, box.Y(1)}, {x, box.Y(0) + 4}, kGrid);
    canvas.Text({x, box.Y(0) + 17}, tick.label, {Anchor::kMiddle});
  }
  for (const Tick& tick : ValueTicks(values, box.height)) {
    const double y = box.Y(tick.position);
    DrawRule(canvas, {box.X(0) - 4, y}, {box.X(1), y}, kGrid);
    canvas.Text({box.X(0) - 8, y + 4}, tick.label, {Anchor::kEnd});
  }
  DrawRule(canvas, {box.X(0), box.Y(1)}, {box.X(0), box.Y(0)}, {kGrey});
  DrawRule(canvas, {box.X(0), box.Y(0)}, {box.X(1), box.Y(0)}, {kGrey});
}

void DrawCurve(Canvas& canvas, const Series& series, std::vector<std::vector<Position>> lines,
               const Box& box) {
  const bool sparse = static_cast<double>(series.values.size()) < box.width / 14;
  const Pen pen = PenFor(series.style);
  for (std::vector<Position>& line : lines) {
    for (Position& at : line) {
      at = {box.X(at.x), box.Y(at.y)};
      if (sparse || line.size() == 1) canvas.Dot(at, 2.5, pen.color);
    }
    canvas.Line(line, pen, series.label);
  }
}

int LegendHeight(const Panel& panel) {
  return kLineHeight * static_cast<int>(std::min(panel.series.size(), kLegendLength + 1));
}

void DrawLegend(Canvas& canvas, const Panel& panel, double left, double top, double width) {
  constexpr double kSample = 30;
  int label_width = 0;
  for (const Series& series : panel.series) {
    label_width = std::max(label_width, Columns(series.label));
  }
  label_width = std::min(label_width, Fitting(width) * 2 / 3);
  const double summary_left = kSample + (label_width + 2) * kCharacterWidth;
  double y = top + 12;
  for (size_t i = 0; i < std::min(panel.series.size(), kLegendLength); ++i, y += kLineHeight) {
    const Series& series = panel.series[i];
    DrawRule(canvas, {left, y - 4}, {left + kSample - 6, y - 4}, PenFor(series.style));
    canvas.Text({left + kSample, y}, Shorten(series.label, label_width));
    canvas.Text({left + summary_left, y}, Shorten(series.summary, Fitting(width - summary_left)),
                {.color = kGrey});
  }
  if (panel.series.size() > kLegendLength) {
    canvas.Text({left + kSample, y},
                absl::StrCat("and ", panel.series.size() - kLegendLength, " more"));
  }
}

}  // namespace

std::string DrawPicture(const Chart& chart, int width, int height, MakeCanvas make_canvas) {
  const int panels = static_cast<int>(chart.panels.size());
  int around = kTitleRoom + 10;
  for (const Panel& panel : chart.panels) around += kAbovePanel + kBelowPanel + LegendHeight(panel);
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
  const std::unique_ptr<Canvas> canvas = make_canvas(width, around + drawn, chart.title);
  canvas->Text({left, 24}, Shorten(chart.title, Fitting((width - left) * 0.7)),
               {.size = 16, .bold = true});
  const Axis steps = StepAxis(chart);
  double top = kTitleRoom;
  for (int p = 0; p < panels; ++p) {
    const Panel& panel = chart.panels[p];
    const Box box = {left, top + kAbovePanel, width - left - 30, height_of(p)};
    canvas->Text({left, box.top - 9}, panel.title, {.bold = true});
    DrawFrame(*canvas, box, steps, axes[p]);
    canvas->Text({box.X(0.5), box.Y(0) + 33}, Shorten(chart.step_unit, Fitting(box.width)),
                 {Anchor::kMiddle});
    for (const Series& series : panel.series) {
      const int columns = static_cast<int>(box.width);
      DrawCurve(*canvas, series, Trace(series, panel.logarithmic, steps, axes[p], columns), box);
    }
    top = box.Y(0) + kBelowPanel;
    DrawLegend(*canvas, panel, left, top, box.width);
    top += LegendHeight(panel);
  }
  return canvas->Finish();
}

}  // namespace cairn::report
