find_package(ONNX CONFIG REQUIRED)

# Converters and patterns hardly touch the weights, so they are not optimised, which would triple
# the time to compile them.
cairn_sources(converters converters)
add_library(cairn_export_converters OBJECT ${converters})
target_link_libraries(cairn_export_converters PRIVATE cairn_graph)
target_compile_options(cairn_export_converters PRIVATE -O0)
set_target_properties(cairn_export_converters PROPERTIES UNITY_BUILD_BATCH_SIZE 11)

# The operators that ONNX has nothing like, in batches of their own.
cairn_sources(algorithms converters/linalg converters/special converters/sequences)
add_library(cairn_export_algorithms OBJECT ${algorithms})
target_link_libraries(cairn_export_algorithms PRIVATE cairn_graph)
target_compile_options(cairn_export_algorithms PRIVATE -O0)
set_target_properties(cairn_export_algorithms PROPERTIES UNITY_BUILD_BATCH_SIZE 10)

cairn_sources(patterns patterns)
add_library(cairn_export_patterns OBJECT ${patterns})
target_link_libraries(cairn_export_patterns PRIVATE cairn_graph)
target_compile_options(cairn_export_patterns PRIVATE -O0)

# messages/ comes last, so that only one batch parses ONNX's headers.
cairn_library(cairn_export
  FOLDERS conversion . shrinking messages
  SOURCES $<TARGET_OBJECTS:cairn_export_converters> $<TARGET_OBJECTS:cairn_export_algorithms>
          $<TARGET_OBJECTS:cairn_export_patterns>
  DEPS cairn_graph absl::cord)
target_link_libraries(cairn_export PRIVATE ONNX::onnx protobuf::libprotobuf)
target_compile_options(cairn_export PRIVATE -Og)
set_source_files_properties(constants.cc shrinking/rounding.cc PROPERTIES COMPILE_OPTIONS -O2)

# What cairn.export loads.
find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule)
Python_add_library(cairn_export_module MODULE USE_SABI 3.10 WITH_SOABI
  python/python_module.cc ${PROJECT_SOURCE_DIR}/base/older_runtime.cc)
target_link_libraries(cairn_export_module PRIVATE cairn_export)
target_compile_options(cairn_export_module PRIVATE -O0)
set_target_properties(cairn_export_module PROPERTIES
  OUTPUT_NAME _cairn_export
  CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/cairn/export)
add_dependencies(programs cairn_export_module)
