set(layers
  block_parts.cc
  builder.cc
  conformer.cc
  decoder.cc
  functions.cc
  network.cc
  stream.cc
  transducer.cc
  transformer.cc)
cairn_library(cairn_graph
  SOURCES ${layers} graph.cc program.cc pt2.cc pt2_graph.cc size_expression.cc
  DEPS cairn_formats cairn_params nlohmann_json::nlohmann_json)
# A graph is built once, and optimising its long argument lists takes most of the compile time.
set_source_files_properties(${layers} PROPERTIES COMPILE_OPTIONS -O0)
target_compile_options(cairn_graph PRIVATE -O1)
