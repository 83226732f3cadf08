cairn_library(cairn_ops_bindings
  SOURCES backend.cc ctc_ops.cc lstm_ops.cc operators.cc
  DEPS cairn_kernels)
cairn_library(cairn_ops_registry SOURCES registry.cc tensor_call.cc DEPS cairn_ops_bindings libtorch)

# Nothing refers to the registrations by name, so the linker must be told to keep them.
add_library(cairn_ops_torch INTERFACE)
target_link_libraries(cairn_ops_torch INTERFACE "$<LINK_LIBRARY:WHOLE_ARCHIVE,cairn_ops_registry>")

# What cairn.ops loads.
add_library(cairn_ops SHARED $<TARGET_OBJECTS:cairn_ops_registry>)
target_link_libraries(cairn_ops PRIVATE cairn_ops_bindings libtorch)
set_target_properties(cairn_ops PROPERTIES
  LINKER_LANGUAGE CXX LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/cairn/ops)
