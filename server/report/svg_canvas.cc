// An SVG document that needs no script, style sheet or font of its own.
#include <array>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "server/report/canvas.h"

namespace cairn::report {
namespace {

std::string Escape(std::string_view text) {
  return absl::StrReplaceAll(text,
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

class SvgCanvas final : public Canvas {
 public:
  SvgCanvas(int width, int height, std::string_view title)
      : svg_(absl::StrFormat(
            R"(<svg xmlns="http://www.w3.org/2000/svg" width="%1$d" height="%2$d" )"
            R"(viewBox="0 0 %1$d %2$d" font-family="sans-serif" stroke-linejoin="round">)"
            "\n<title>%3$s</title>\n"
            R"(<rect width="%1$d" height="%2$d" fill="#ffffff"/>)"
            "\n",
            width, height, Escape(title))) {}

  void Line(std::span<const Position> points, const Pen& pen, std::string_view name) override {
    const bool is_rule = name.empty() && points.size() == 2;
    absl::StrAppendFormat(&svg_, R"(<%s fill="none" stroke="#%06x" stroke-width="%g" )",
                          is_rule ? "line" : "polyline", pen.color, pen.width);
    if (!pen.dashes.empty()) {
      absl::StrAppendFormat(&svg_, R"(stroke-dasharray="%s" )", absl::StrJoin(pen.dashes, " "));
    }
    if (is_rule) {
      absl::StrAppendFormat(&svg_, "x1=\"%.1f\" y1=\"%.1f\" x2=\"%.1f\" y2=\"%.1f\"/>\n",
                            points[0].x, points[0].y, points[1].x, points[1].y);
      return;
    }
    svg_ += "points=\"";
    for (const Position at : points) absl::StrAppendFormat(&svg_, "%.1f,%.1f ", at.x, at.y);
    svg_ += name.empty() ? "\"/>\n" : "\"><title>" + Escape(name) + "</title></polyline>\n";
  }

  void Dot(Position center, double radius, Color color) override {
    absl::StrAppendFormat(&svg_, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"%g\" fill=\"#%06x\"/>\n",
                          center.x, center.y, radius, color);
  }

  void Text(Position baseline, std::string_view text, const Lettering& lettering) override {
    constexpr std::array kAnchors = {"start", "middle", "end"};
    absl::StrAppendFormat(
        &svg_,
        R"(<text x="%.1f" y="%.1f" text-anchor="%s" font-size="%d" fill="#%06x"%s>%s</text>)"
        "\n",
        baseline.x, baseline.y, kAnchors[static_cast<int>(lettering.anchor)], lettering.size,
        lettering.color, lettering.bold ? R"( font-weight="bold")" : "", Escape(text));
  }

  std::string Finish() override { return svg_ + "</svg>\n"; }

 private:
  std::string svg_;
};

}  // namespace

std::unique_ptr<Canvas> MakeSvgCanvas(int width, int height, std::string_view title) {
  return std::make_unique<SvgCanvas>(width, height, title);
}

}  // namespace cairn::report
