# A device for PyTorch that lives in host memory. Python's tests of the operators load this alone.
add_library(cairn_stand_in_device SHARED device.cc kernels.cc)
target_link_libraries(cairn_stand_in_device PRIVATE
  cairn_emulated_kernels cairn_ops PUBLIC libtorch)
# A process may hold the real CUDA kernels too, under the same names.
target_link_options(cairn_stand_in_device PRIVATE LINKER:--exclude-libs,ALL)

# The trainer's accelerator on that device, for $CAIRN_ACCELERATOR.
add_library(cairn_stand_in MODULE accelerator.cc)
target_link_libraries(cairn_stand_in PRIVATE cairn_stand_in_device cairn_trainer cairn_base)

foreach(library cairn_stand_in_device cairn_stand_in)
  target_compile_options(${library} PRIVATE -O0)
  set_target_properties(${library} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)
endforeach()
