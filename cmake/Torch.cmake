# The targets `libtorch` and, if that PyTorch has CUDA, `libtorch_cuda`, from the PyTorch of one
# Python. LibTorch's own CMake package changes global flags and probes for a GPU, so it is not used.
set(CAIRN_PYTHON python3 CACHE STRING "The Python whose PyTorch is linked")
set(describe_torch ${CMAKE_CURRENT_LIST_DIR}/../deploy/package/pytorch.py)
execute_process(COMMAND ${CAIRN_PYTHON} ${describe_torch}
  OUTPUT_VARIABLE torch_record COMMAND_ERROR_IS_FATAL ANY)
string(JSON TORCH_FOLDER GET "${torch_record}" folder)
string(JSON TORCH_CUDA_VERSION GET "${torch_record}" cuda)
# With this, cairn-torch notices when that PyTorch has changed.
file(WRITE ${PROJECT_BINARY_DIR}/lib/cairn/pytorch.json "${torch_record}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
  ${describe_torch} ${TORCH_FOLDER}/version.py)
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
