# Compiles the trainer for the PyTorch of CAIRN_PYTHON, outside the main build and perhaps on another
# machine. All else comes compiled: deploy/package/standalone.py puts it into the build folder first.
# `./dev install --python` and deploy/gpu-check both use this.
cmake_minimum_required(VERSION 3.25)
set(CMAKE_BUILD_TYPE Release CACHE STRING "")
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG" CACHE STRING "")
project(cairn_standalone LANGUAGES CXX)
get_filename_component(PROJECT_SOURCE_DIR ${CMAKE_CURRENT_LIST_DIR}/../.. ABSOLUTE)
option(CAIRN_COMPILE_OPS "Compile the ops' CUDA kernels and bindings too" OFF)

foreach(part Toolchain Torch Targets Cuda)
  include(${PROJECT_SOURCE_DIR}/cmake/${part}.cmake)
endforeach()
# RPATH goes before LD_LIBRARY_PATH.
add_link_options(LINKER:--disable-new-dtags)

if(CAIRN_CUDA AND NOT EXISTS ${TORCH_FOLDER}/include/torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp)
  target_include_directories(libtorch_cuda INTERFACE ${CMAKE_CURRENT_LIST_DIR}/nccl2)
endif()

set(prebuilt ${PROJECT_BINARY_DIR}/prebuilt)
file(GLOB archives ${prebuilt}/lib/*.a)
# The C++ runtime is among these, since this machine's may be older than the archives need.
file(GLOB shared_libraries ${PROJECT_BINARY_DIR}/lib/cairn/*.so*)
list(FILTER shared_libraries EXCLUDE REGEX "/libcairn_[^/]*$")

add_library(cairn_trainer_base INTERFACE IMPORTED)
target_include_directories(cairn_trainer_base INTERFACE ${prebuilt}/include)
target_link_libraries(cairn_trainer_base INTERFACE
  "$<LINK_GROUP:RESCAN,${archives}>" ${shared_libraries})

if(CAIRN_COMPILE_OPS)
  add_library(cairn_kernels INTERFACE)
  target_include_directories(cairn_kernels INTERFACE ${PROJECT_SOURCE_DIR})
  target_link_libraries(cairn_kernels INTERFACE
    ${prebuilt}/lib/libcairn_kernels.a ${shared_libraries})
  foreach(folder ops/cuda ops/bindings ops/torch client/python)
    add_subdirectory(${PROJECT_SOURCE_DIR}/${folder} ${folder})
  endforeach()
else()
  set(ops cairn_ops)
  if(CAIRN_CUDA)
    list(APPEND ops cairn_ops_cuda)
    # PyTorch's classes depend on the version of CUDA's headers, so its own go first.
    if(EXISTS ${NVIDIA_FOLDER}/cu13/include)
      target_include_directories(cuda_runtime BEFORE INTERFACE ${NVIDIA_FOLDER}/cu13/include)
    endif()
  endif()
  foreach(name IN LISTS ops)
    add_library(${name} SHARED IMPORTED)
    set_target_properties(${name} PROPERTIES
      IMPORTED_LOCATION ${PROJECT_BINARY_DIR}/lib/cairn/lib${name}.so IMPORTED_SONAME lib${name}.so)
  endforeach()
endif()

include(${PROJECT_SOURCE_DIR}/worker/toolkit/train/Trainer.cmake)
