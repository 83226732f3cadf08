set(sources automata.cu backend.cu block_sparse.cu ctc.cu edit_distance.cu lstm.cu transducer.cu
  layers/launches.cu)
# The emulator in tests/ compiles the same files for the host.
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set_property(GLOBAL PROPERTY CAIRN_CUDA_SOURCES ${sources})

if(NOT CMAKE_CUDA_COMPILER_LOADED)
  return()
endif()

add_library(cairn_cuda STATIC ${sources})
set_target_properties(cairn_cuda PROPERTIES UNITY_BUILD OFF)
target_include_directories(cairn_cuda PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(cairn_cuda PUBLIC cuda_runtime)
# Where warnings are errors, a kernel that spills registers fails the build. Assertions report bad
# input, so they stay in.
target_compile_options(cairn_cuda PRIVATE
  -std=c++20 -UNDEBUG --extended-lambda --expt-relaxed-constexpr -Xptxas=--warn-on-spills)
