cairn_library(cairn_ops_registry SOURCES registry.cc tensor_call.cc DEPS cairn_ops_bindings libtorch)

# Nothing refers to the registrations by name, so the linker must be told to keep them.
add_library(cairn_ops_torch INTERFACE)
target_link_libraries(cairn_ops_torch INTERFACE "$<LINK_LIBRARY:WHOLE_ARCHIVE,cairn_ops_registry>")

# What cairn.ops loads.
add_library(cairn_ops SHARED python_support.cc)
target_link_libraries(cairn_ops PRIVATE cairn_ops_torch)
set_target_properties(cairn_ops PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/cairn/ops)
add_dependencies(programs cairn_ops)
