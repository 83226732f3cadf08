cairn_library(cairn_graph
  SOURCES builder.cc conformer.cc network.cc
  DEPS cairn_base nlohmann_json::nlohmann_json)
# A graph is built once, and optimising its long argument lists takes most of the compile time.
target_compile_options(cairn_graph PRIVATE -O0)
