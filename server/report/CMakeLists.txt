find_path(PLUTOVG_INCLUDE_DIR plutovg/plutovg.h REQUIRED)
find_library(PLUTOVG_LIBRARY plutovg REQUIRED)
find_file(CAIRN_PLOT_FONT DejaVuSans.ttf PATH_SUFFIXES fonts REQUIRED)

cairn_library(cairn_report
  SOURCES
    axis.cc chart.cc picture.cc plot.cc png_canvas.cc svg_canvas.cc table.cc table_text.cc
    tensorboard.cc text_plot.cc
  DEPS cairn_base cairn_messages cairn_spec absl::crc32c ${PLUTOVG_LIBRARY})
target_include_directories(cairn_report SYSTEM PRIVATE ${PLUTOVG_INCLUDE_DIR})
cairn_embed(cairn_report EmbeddedFont ${CAIRN_PLOT_FONT})
