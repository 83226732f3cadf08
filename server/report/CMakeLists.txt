cairn_library(cairn_report
  SOURCES axis.cc chart.cc plot.cc svg_plot.cc text_plot.cc
  DEPS cairn_base cairn_messages)
