# The CUDA kernels compiled for the host. This folder comes first on the path, in place of CUDA.
cairn_library(cairn_emulator SOURCES emulator.cc)
target_include_directories(cairn_emulator BEFORE PUBLIC .)
# A fortified longjmp refuses to change stacks.
target_compile_options(cairn_emulator PRIVATE -U_FORTIFY_SOURCE)

get_property(cuda_sources GLOBAL PROPERTY CAIRN_CUDA_SOURCES)
set_source_files_properties(${cuda_sources} PROPERTIES
  LANGUAGE CXX COMPILE_OPTIONS "-O1;-fno-strict-aliasing;-UNDEBUG;-Wno-unknown-pragmas;-Wno-sign-compare")
cairn_library(cairn_emulated_kernels SOURCES ${cuda_sources} DEPS cairn_emulator)

add_library(cairn_emulated_ops MODULE switch.cc)
target_link_libraries(cairn_emulated_ops PRIVATE cairn_emulated_kernels cairn_ops)
# A build with CUDA has the real kernels in the same process, under the same names.
target_link_options(cairn_emulated_ops PRIVATE LINKER:-Bsymbolic)
set_target_properties(cairn_emulated_ops PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)
