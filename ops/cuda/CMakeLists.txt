set(sources automata.cu backend.cu block_sparse.cu ctc.cu edit_distance.cu lstm.cu)
# The emulator in tests/ compiles the same files for the host.
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set_property(GLOBAL PROPERTY CAIRN_CUDA_SOURCES ${sources})

if(NOT CMAKE_CUDA_COMPILER_LOADED)
  return()
endif()

add_library(cairn_cuda STATIC ${sources})
target_include_directories(cairn_cuda PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(cairn_cuda PUBLIC CUDA::cublas CUDA::cudart)
# Where warnings are errors, a kernel that spills registers fails the build.
target_compile_options(cairn_cuda PRIVATE
  --extended-lambda --expt-relaxed-constexpr -Xptxas=--warn-on-spills)
