// A white surface to draw on, in pixels from the upper left.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "server/report/chart.h"

namespace cairn::report {

using Color = uint32_t;  // 0xRRGGBB

struct Pen {
  Color color;
  double width = 1;
  std::span<const float> dashes;  // Lengths drawn and skipped in turn; none for a solid line.
};

struct Lettering {
  enum class Anchor { kStart, kMiddle, kEnd };

  Anchor anchor = Anchor::kStart;
  int size = 12;
  bool bold = false;
  Color color = 0x222222;
};

class Canvas {
 public:
  virtual ~Canvas() = default;

  // `name` is shown on hovering, where the format can do that.
  virtual void Line(std::span<const Position> points, const Pen& pen,
                    std::string_view name = "") = 0;
  virtual void Dot(Position center, double radius, Color color) = 0;
  virtual void Text(Position baseline, std::string_view text, const Lettering& lettering = {}) = 0;

  // The file's bytes.
  virtual std::string Finish() = 0;
};

using MakeCanvas = std::unique_ptr<Canvas> (*)(int width, int height, std::string_view title);

std::unique_ptr<Canvas> MakeSvgCanvas(int width, int height, std::string_view title);
std::unique_ptr<Canvas> MakePngCanvas(int width, int height, std::string_view title);

// A long legend makes the picture taller than `height`.
std::string DrawPicture(const Chart& chart, int width, int height, MakeCanvas make_canvas);

}  // namespace cairn::report
