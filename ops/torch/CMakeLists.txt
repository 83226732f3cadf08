cairn_library(cairn_ops_registry SOURCES registry.cc tensor_call.cc DEPS cairn_ops_bindings libtorch)

if(TARGET cairn_cuda)
  # Compiled even for a LibTorch without CUDA, so that it is checked wherever nvcc is.
  add_library(cairn_ops_cuda_device OBJECT cuda_device.cc)
  target_link_libraries(cairn_ops_cuda_device PRIVATE cairn_cuda libtorch)
  target_compile_definitions(cairn_ops_cuda_device PRIVATE C10_CUDA_NO_CMAKE_CONFIGURE_FILE)
  cmake_path(GET TORCH_C10_LIBRARY PARENT_PATH torch_libraries)
  if(EXISTS ${torch_libraries}/libc10_cuda.so)
    target_sources(cairn_ops_registry PRIVATE $<TARGET_OBJECTS:cairn_ops_cuda_device>)
    target_link_libraries(cairn_ops_registry PUBLIC cairn_cuda ${torch_libraries}/libc10_cuda.so)
  endif()
endif()

# Nothing refers to the registrations by name, so the linker must be told to keep them.
add_library(cairn_ops_torch INTERFACE)
target_link_libraries(cairn_ops_torch INTERFACE "$<LINK_LIBRARY:WHOLE_ARCHIVE,cairn_ops_registry>")

# What cairn.ops loads.
add_library(cairn_ops SHARED python_support.cc)
target_link_libraries(cairn_ops PRIVATE cairn_ops_torch)
set_target_properties(cairn_ops PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/cairn/ops)
add_dependencies(programs cairn_ops)
