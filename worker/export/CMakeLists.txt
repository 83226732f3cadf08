find_package(ONNX CONFIG REQUIRED)

set(converters activations arithmetic attention complex control_flow convolutions counted_loop
               creation formulas indexing normalization ordering pooling products recurrent
               reductions resampling scatters sizes spectral table views)
list(TRANSFORM converters REPLACE ".+" "converters/\\0.cc")

# Converters and patterns hardly touch the weights, and optimising them would triple that time.
add_library(cairn_export_converters OBJECT ${converters} functions.cc)
target_link_libraries(cairn_export_converters PRIVATE cairn_graph)
target_compile_options(cairn_export_converters PRIVATE -O0)
set_target_properties(cairn_export_converters PROPERTIES UNITY_BUILD_BATCH_SIZE 11)

# The operators that ONNX has nothing like, in batches of their own.
set(algorithms linalg/factorizations linalg/matrices linalg/singular_values linalg/solvers
               special/bessel special/error_functions special/floats special/gamma
               special/polynomials special/special
               sequences/automata sequences/cells sequences/chunks sequences/ctc
               sequences/edit_distances sequences/sequences sequences/topologies
               sequences/transducers)
list(TRANSFORM algorithms REPLACE ".+" "converters/\\0.cc")
add_library(cairn_export_algorithms OBJECT ${algorithms} loops.cc)
target_link_libraries(cairn_export_algorithms PRIVATE cairn_graph)
target_compile_options(cairn_export_algorithms PRIVATE -O0)
set_target_properties(cairn_export_algorithms PROPERTIES UNITY_BUILD_BATCH_SIZE 10)

set(patterns attention clean_up fusions layers loops matching positions)
list(TRANSFORM patterns REPLACE ".+" "patterns/\\0.cc")
add_library(cairn_export_patterns OBJECT ${patterns})
target_link_libraries(cairn_export_patterns PRIVATE cairn_graph)
target_compile_options(cairn_export_patterns PRIVATE -O0)

cairn_library(cairn_export
  SOURCES branches.cc builder.cc call.cc convert.cc walk.cc
          model.cc ops.cc passes.cc onnx_types.cc write.cc constants.cc
          rounding.cc small_weights.cc $<TARGET_OBJECTS:cairn_export_converters>
          $<TARGET_OBJECTS:cairn_export_algorithms> $<TARGET_OBJECTS:cairn_export_patterns>
  DEPS cairn_graph absl::cord)
target_link_libraries(cairn_export PRIVATE ONNX::onnx protobuf::libprotobuf)
target_compile_options(cairn_export PRIVATE -Og)
set_source_files_properties(constants.cc rounding.cc PROPERTIES COMPILE_OPTIONS -O2)

# What cairn.export loads.
find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule)
Python_add_library(cairn_export_module MODULE USE_SABI 3.10 WITH_SOABI
  python_module.cc ${PROJECT_SOURCE_DIR}/base/older_runtime.cc)
target_link_libraries(cairn_export_module PRIVATE cairn_export)
target_compile_options(cairn_export_module PRIVATE -O0)
set_target_properties(cairn_export_module PROPERTIES
  OUTPUT_NAME _cairn_export
  CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/cairn/export)
add_dependencies(programs cairn_export_module)
