// What a plot shows, whatever it is drawn with. All text in it is printable.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "server/report/axis.h"

namespace cairn::report {

// Views a curve, which must outlive it.
struct Series {
  std::string label;
  std::span<const int64_t> steps;
  std::span<const double> values;
  int style = 0;        // Series of one style look alike.
  std::string summary;  // For the legend: the last and lowest value, and what is not drawn.
};

struct Panel {
  std::string title;
  bool logarithmic = false;
  std::vector<Series> series;
};

struct Chart {
  std::string title;
  std::string step_unit;
  std::vector<Panel> panels;
};

// More series than this are drawn, but only counted in the legend.
inline constexpr size_t kLegendLength = 24;

struct Position {
  double x;
  double y;
};

std::string Summarize(const Series& series, bool logarithmic);

Axis StepAxis(const Chart& chart);
Axis ValueAxis(const Panel& panel);

// The lines that draw a series, in coordinates from 0 to 1 from the lower left. A line breaks at a
// value that cannot be drawn. In each of `columns` columns only the first, lowest, highest and last
// point stay, which looks the same as all of them.
std::vector<std::vector<Position>> Trace(const Series& series, bool logarithmic, const Axis& steps,
                                         const Axis& values, int columns);

// The size is in characters.
std::string DrawText(const Chart& chart, int width, int height, bool color);

}  // namespace cairn::report
