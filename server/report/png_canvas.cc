// A PNG picture, lettered in a font that is compiled in, since servers seldom have any.
#include <plutovg/plutovg.h>

#include "server/report/canvas.h"

namespace cairn {

std::string_view EmbeddedFont(std::string_view name);

namespace report {
namespace {

template <typename Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

plutovg_font_face_t* LoadFont() {
  const std::string_view bytes = EmbeddedFont("DejaVuSans.ttf");
  return plutovg_font_face_load_from_data(bytes.data(), bytes.size(), 0, nullptr, nullptr);
}

class PngCanvas final : public Canvas {
 public:
  PngCanvas(int width, int height)
      : surface_(plutovg_surface_create(width, height), plutovg_surface_destroy),
        canvas_(plutovg_canvas_create(surface_.get()), plutovg_canvas_destroy) {
    SetColor(0xffffff);
    plutovg_canvas_paint(canvas_.get());
    plutovg_canvas_set_line_join(canvas_.get(), PLUTOVG_LINE_JOIN_ROUND);
  }

  void Line(std::span<const Position> points, const Pen& pen, std::string_view /*name*/) override {
    SetColor(pen.color);
    plutovg_canvas_set_line_width(canvas_.get(), pen.width);
    plutovg_canvas_set_dash_array(canvas_.get(), pen.dashes.data(), std::ssize(pen.dashes));
    plutovg_canvas_move_to(canvas_.get(), points.front().x, points.front().y);
    for (const Position at : points.subspan(1)) plutovg_canvas_line_to(canvas_.get(), at.x, at.y);
    plutovg_canvas_stroke(canvas_.get());
  }

  void Dot(Position center, double radius, Color color) override {
    SetColor(color);
    plutovg_canvas_circle(canvas_.get(), center.x, center.y, radius);
    plutovg_canvas_fill(canvas_.get());
  }

  void Text(Position baseline, std::string_view text, const Lettering& lettering) override {
    SetColor(lettering.color);
    plutovg_canvas_set_font(canvas_.get(), font_.get(), lettering.size);
    const float width = plutovg_canvas_text_extents(canvas_.get(), text.data(), std::ssize(text),
                                                    PLUTOVG_TEXT_ENCODING_UTF8, nullptr);
    const double left = baseline.x - width * static_cast<int>(lettering.anchor) / 2;
    // The font has one weight, so bold is struck twice.
    for (int strike = 0; strike <= static_cast<int>(lettering.bold); ++strike) {
      plutovg_canvas_fill_text(canvas_.get(), text.data(), std::ssize(text),
                               PLUTOVG_TEXT_ENCODING_UTF8, left + 0.6 * strike, baseline.y);
    }
  }

  std::string Finish() override {
    std::string png;
    const auto append = [](void* to, void* bytes, int size) {
      static_cast<std::string*>(to)->append(static_cast<const char*>(bytes), size);
    };
    plutovg_surface_write_to_png_stream(surface_.get(), append, &png);
    return png;
  }

 private:
  void SetColor(Color color) {
    const auto channel = [&](int shift) { return (color >> shift & 0xff) / 255.0F; };
    plutovg_canvas_set_rgb(canvas_.get(), channel(16), channel(8), channel(0));
  }

  const Owned<plutovg_font_face_t> font_{LoadFont(), plutovg_font_face_destroy};
  const Owned<plutovg_surface_t> surface_;
  const Owned<plutovg_canvas_t> canvas_;
};

}  // namespace

std::unique_ptr<Canvas> MakePngCanvas(int width, int height, std::string_view /*title*/) {
  return std::make_unique<PngCanvas>(width, height);
}

}  // namespace report
}  // namespace cairn
