# Enables CUDA if a usable nvcc is found. Include it from the top-level list.
option(CAIRN_CUDA "Build the CUDA kernels if nvcc is found" ON)
find_program(CAIRN_NVCC nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(NOT CAIRN_CUDA OR NOT CAIRN_NVCC)
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER)
  # An nvcc that is older than the host compiler must not stop the rest from building.
  set(probe ${CMAKE_BINARY_DIR}/CMakeFiles/probe.cu)
  file(WRITE ${probe} "")
  execute_process(
    COMMAND ${CAIRN_NVCC} -ccbin ${CMAKE_CXX_COMPILER} -std=c++20 -arch=sm_90 -E ${probe}
    RESULT_VARIABLE refused ERROR_VARIABLE reason OUTPUT_QUIET)
  if(refused)
    message(WARNING "Building without CUDA, because ${CAIRN_NVCC} says: ${reason}")
    return()
  endif()
  set(CMAKE_CUDA_COMPILER ${CAIRN_NVCC} CACHE FILEPATH "")
  set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER} CACHE FILEPATH "")
endif()

# Machine code for A100 and H100, and PTX for later cards.
set(CMAKE_CUDA_ARCHITECTURES 80-real 90 CACHE STRING "The GPUs to compile for")
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
