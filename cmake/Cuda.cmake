# Enables CUDA, and defines the target `cuda_runtime`. Include it from the top-level list, after
# Torch.cmake. No GPU is needed.
option(CAIRN_CUDA "Build what runs on GPUs" ON)
if(NOT CAIRN_CUDA)
  return()
endif()

if(NOT TORCH_CUDA_VERSION MATCHES "^13\\.")
  message(FATAL_ERROR "The kernels need a PyTorch for CUDA 13, and ${TORCH_FOLDER} is none")
endif()

# The nvcc of requirements.txt, or else the machine's.
find_program(CMAKE_CUDA_COMPILER nvcc REQUIRED
  HINTS ${NVIDIA_FOLDER}/cu13 ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER} CACHE FILEPATH "")
# Machine code runs on later cards of its major version too. The last has PTX, for all later ones.
set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 86-real 90-real 100-real 120
  CACHE STRING "The GPUs to compile for")
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
# CMake tries the compiler by linking a program, and PyPI's nvcc looks for lib64 where it has lib.
cmake_path(REPLACE_FILENAME CMAKE_CUDA_COMPILER ../lib OUTPUT_VARIABLE nvcc_libraries)
set(ENV{LIBRARY_PATH} ${nvcc_libraries}:$ENV{LIBRARY_PATH})
enable_language(CUDA)
# CMake 3.25.1, which Debian 12 has, does not know how to ask nvcc for C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)

# A process has one CUDA runtime and one cuBLAS, PyTorch's. On PyPI they have no unversioned names.
add_library(cuda_runtime INTERFACE IMPORTED)
target_include_directories(cuda_runtime INTERFACE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
foreach(name cudart cublas)
  find_library(CAIRN_${name} lib${name}.so.13 REQUIRED
    HINTS ${NVIDIA_FOLDER}/cu13/lib ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
  target_link_libraries(cuda_runtime INTERFACE ${CAIRN_${name}})
endforeach()
