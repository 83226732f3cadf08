# The ops, and with a BUNDLE the trainer, against the PyTorch in TORCH_FOLDER.
# deploy/gpu-check runs this.
cmake_minimum_required(VERSION 3.25)
cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../..)
set(CMAKE_BUILD_TYPE Release CACHE STRING "")
project(cairn_gpu_check LANGUAGES CXX)
set(PROJECT_SOURCE_DIR ${root})

include(${root}/cmake/Toolchain.cmake)
include(${root}/cmake/Targets.cmake)
include(${root}/cmake/Cuda.cmake)
if(NOT CMAKE_CUDA_COMPILER_LOADED AND NOT CAIRN_EMULATE)
  message(FATAL_ERROR "There is no usable nvcc; put it on PATH or set CUDA_HOME")
endif()

find_library(TORCH_CPU_LIBRARY torch_cpu PATHS ${TORCH_FOLDER}/lib NO_DEFAULT_PATH REQUIRED)
find_library(TORCH_C10_LIBRARY c10 PATHS ${TORCH_FOLDER}/lib NO_DEFAULT_PATH REQUIRED)
add_library(libtorch INTERFACE IMPORTED)
# A wheel keeps its headers in the package, and conda in the environment.
find_path(TORCH_API_INCLUDE_DIR torch/types.h HINTS ${TORCH_FOLDER}/include ${TORCH_FOLDER}/../../../../include
  PATH_SUFFIXES torch/csrc/api/include REQUIRED)
target_include_directories(libtorch INTERFACE ${TORCH_FOLDER}/include ${TORCH_API_INCLUDE_DIR})
target_link_libraries(libtorch INTERFACE ${TORCH_CPU_LIBRARY} ${TORCH_C10_LIBRARY})

set(CAIRN_WITHOUT_CPU_KERNELS ON)
add_subdirectory(${root}/ops ops)
add_subdirectory(${root}/client/python python_sources)
if(CAIRN_EMULATE)
  add_subdirectory(${root}/tests/unit/ops/emulator emulator)
endif()
if(NOT BUNDLE)
  return()
endif()

set(sources criterion gang interpreter learner model optimizer own_operators runtime
  stored_tensors trainer)
list(TRANSFORM sources REPLACE ".+" "${root}/worker/train/\\0.cc")
add_executable(train train_main.cc ${sources})
target_compile_options(train PRIVATE -O1)
target_compile_definitions(train PRIVATE USE_C10D_GLOO)
target_include_directories(train SYSTEM PRIVATE ${BUNDLE}/include)
if(NOT EXISTS ${TORCH_FOLDER}/include/gloo/context.h)
  target_include_directories(train SYSTEM PRIVATE ${root}/worker/train/gloo_stand_in)
endif()
# The bundle's kernels come first, since only they have the CPU's half.
file(GLOB archives ${BUNDLE}/lib/*.a)
file(GLOB shared ${BUNDLE}/lib/*.so*)
list(JOIN archives "," archives)
target_link_libraries(train PRIVATE "-Wl,--whole-archive,${BUNDLE}/lib/libcairn_kernels.a,--no-whole-archive"
  cairn_ops_torch "-Wl,--start-group,${archives},--end-group" ${shared})
if(NOT CAIRN_EMULATE)
  find_path(NCCL_INCLUDE_DIR nccl.h REQUIRED
    HINTS ${TORCH_FOLDER}/../nvidia/nccl/include ${CUDAToolkit_INCLUDE_DIRS})
  target_include_directories(train SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_compile_definitions(train PRIVATE USE_C10D_NCCL)
  target_link_libraries(train PRIVATE
    "-Wl,--push-state,--no-as-needed,${TORCH_FOLDER}/lib/libtorch_cuda.so,--pop-state")
endif()
