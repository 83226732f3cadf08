# The libraries that use the C++ API of one PyTorch. They need the targets of cmake/Torch.cmake,
# `cairn_ops`, `cairn_ops_cuda`, `cuda_runtime` and `cairn_trainer_base`, and nothing else of the
# project's.
set(definitions ${PROJECT_SOURCE_DIR}/ops/torch/definitions.cc)
add_library(cairn_trainer SHARED ${definitions})
# Autograd for cairn's operators has its largest headers in common with the interpreter.
set_source_files_properties(${definitions} PROPERTIES UNITY_GROUP interpreter)

# Parsing LibTorch's headers takes most of the compile time, so each line below is compiled as one
# batch, with every source of its folders. File-local names must differ within a batch. A folder
# that needs no LibTorch belongs to `cairn_train_plan` in CMakeLists.txt instead.
function(cairn_trainer_batch name)
  list(TRANSFORM ARGV PREPEND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/ OUTPUT_VARIABLE folders)
  cairn_sources(sources ${folders})
  target_sources(cairn_trainer PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${name})
endfunction()
cairn_trainer_batch(interpreter)
cairn_trainer_batch(device input python)
cairn_trainer_batch(model optimizers)
cairn_trainer_batch(inference)
cairn_trainer_batch(export)
cairn_trainer_batch(losses)
cairn_trainer_batch(learning)
cairn_trainer_batch(jobs)
set_target_properties(cairn_trainer PROPERTIES UNITY_BUILD_MODE GROUP)

target_include_directories(cairn_trainer PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(cairn_trainer SYSTEM PUBLIC ${CMAKE_CURRENT_LIST_DIR}/gloo_stand_in)
target_link_libraries(cairn_trainer PUBLIC libtorch PRIVATE cairn_ops cairn_trainer_base)
target_link_options(cairn_trainer PRIVATE LINKER:--no-undefined)
# These sources only call LibTorch; optimising its templates would double their compile time.
target_compile_options(cairn_trainer PRIVATE -O1)
target_compile_definitions(cairn_trainer PUBLIC USE_C10D_GLOO)
set_target_properties(cairn_trainer PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/cairn)

if(TARGET cairn_ops_cuda)
  add_library(cairn_trainer_cuda MODULE ${CMAKE_CURRENT_LIST_DIR}/cuda/cuda_accelerator.cc)
  find_path(CAIRN_NCCL_HEADERS nccl.h REQUIRED HINTS ${NVIDIA_FOLDER}/nccl/include)
  find_library(CAIRN_NCCL libnccl.so.2 REQUIRED HINTS ${NVIDIA_FOLDER}/nccl/lib)
  target_include_directories(cairn_trainer_cuda SYSTEM PRIVATE ${CAIRN_NCCL_HEADERS})
  target_link_libraries(cairn_trainer_cuda PRIVATE
    cairn_trainer cairn_trainer_base cairn_ops_cuda libtorch_cuda cuda_runtime ${CAIRN_NCCL})
  # PyTorch compiles some kernels at their first use. Version 2.11 opens NVRTC only then, and
  # NVRTC then cannot find its own builtins. Linked here, it inherits this library's search path.
  find_library(CAIRN_NVRTC libnvrtc.so.13 REQUIRED
    HINTS ${NVIDIA_FOLDER}/cu13/lib ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
  target_link_libraries(cairn_trainer_cuda PRIVATE
    "-Wl,--push-state,--no-as-needed" ${CAIRN_NVRTC} "-Wl,--pop-state")
  target_link_options(cairn_trainer_cuda PRIVATE LINKER:--no-undefined)
  target_compile_options(cairn_trainer_cuda PRIVATE -O0)
  target_compile_definitions(cairn_trainer_cuda PRIVATE USE_C10D_NCCL)
  set_target_properties(cairn_trainer_cuda PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/cairn)
  add_dependencies(programs cairn_trainer_cuda)
endif()
