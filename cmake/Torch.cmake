# The targets `libtorch` and, if that PyTorch has CUDA, `libtorch_cuda`, from the PyTorch of one
# Python. LibTorch's own CMake package changes global flags and probes for a GPU, so it is not used.
set(CAIRN_PYTHON python3 CACHE STRING "The Python whose PyTorch is linked")
execute_process(
  COMMAND ${CAIRN_PYTHON} -c
    "import importlib.util as it; print(it.find_spec('torch').submodule_search_locations[0])"
  OUTPUT_VARIABLE TORCH_FOLDER OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
# PyPI's CUDA libraries, and their headers, lie beside the PyTorch that needs them.
cmake_path(REPLACE_FILENAME TORCH_FOLDER nvidia OUTPUT_VARIABLE NVIDIA_FOLDER)

add_library(libtorch INTERFACE IMPORTED)
target_include_directories(libtorch INTERFACE
  ${TORCH_FOLDER}/include ${TORCH_FOLDER}/include/torch/csrc/api/include)
target_link_libraries(libtorch INTERFACE
  ${TORCH_FOLDER}/lib/libtorch_cpu.so ${TORCH_FOLDER}/lib/libc10.so)

if(EXISTS ${TORCH_FOLDER}/lib/libtorch_cuda.so)
  add_library(libtorch_cuda INTERFACE IMPORTED)
  target_link_libraries(libtorch_cuda INTERFACE
    ${TORCH_FOLDER}/lib/libtorch_cuda.so ${TORCH_FOLDER}/lib/libc10_cuda.so libtorch)
endif()
