find_package(ONNX CONFIG REQUIRED)

set(converters activations arithmetic attention complex control_flow convolutions creation indexing
               normalization pooling products recurrent reductions resampling scatters sizes
               spectral table views)
list(TRANSFORM converters REPLACE ".+" "converters/\\0.cc")

cairn_library(cairn_export
  SOURCES builder.cc call.cc clean_up.cc constants.cc convert.cc functions.cc fusions.cc model.cc
          onnx_types.cc ops.cc passes.cc write.cc ${converters}
  DEPS cairn_graph absl::cord)
target_link_libraries(cairn_export PRIVATE ONNX::onnx protobuf::libprotobuf)
# Only constants.cc touches the weights. Optimising the converters would triple their compile time.
# GCC 15 takes temporaries in a conditional expression for dangling.
target_compile_options(cairn_export PRIVATE -O1 $<$<CXX_COMPILER_ID:GNU>:-Wno-dangling-pointer>)
set_source_files_properties(${converters} clean_up.cc functions.cc fusions.cc PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(constants.cc PROPERTIES COMPILE_OPTIONS -O2)

# What cairn.export loads.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
Python_add_library(cairn_export_module MODULE WITH_SOABI python_module.cc)
target_link_libraries(cairn_export_module PRIVATE cairn_export pybind11::headers)
target_compile_options(cairn_export_module PRIVATE -O0)
set_target_properties(cairn_export_module PROPERTIES
  OUTPUT_NAME _cairn_export
  CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/cairn/export)
add_dependencies(programs cairn_export_module)
