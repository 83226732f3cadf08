# What needs no LibTorch, and so is quick to test.
cairn_library(cairn_train_plan
  SOURCES ask_python.cc capture.cc captured_network.cc description.cc dropout_mask.cc
          rendezvous.cc run_folder.cc schedule.cc search.cc topology.cc train_data.cc
  DEPS cairn_data cairn_graph cairn_job cairn_returnn)
set_source_files_properties(ask_python.cc capture.cc captured_network.cc PROPERTIES COMPILE_OPTIONS -O0)

# Apart from the program, so that tests can run any graph.
cairn_library(cairn_interpreter
  SOURCES interpreter.cc own_operators.cc
  DEPS cairn_train_plan cairn_kernels cairn_ops_torch libtorch)
target_compile_options(cairn_interpreter PRIVATE -O1)

find_package(onnxruntime CONFIG REQUIRED)

cairn_program(cairn-torch
  SOURCES criterion.cc gang.cc learner.cc main.cc model.cc onnx_export.cc onnx_model.cc
          optimizer.cc recognize.cc runtime.cc stored_tensors.cc trainer.cc
  DEPS cairn_interpreter $<LINK_ONLY:cairn_export> cairn_kinds onnxruntime::onnxruntime)
# These sources only call LibTorch; optimising its templates would double their compile time.
target_compile_options(cairn-torch PRIVATE -O1)
target_compile_definitions(cairn-torch PRIVATE USE_C10D_GLOO)

find_path(GLOO_INCLUDE_DIR gloo/context.h)
if(NOT GLOO_INCLUDE_DIR)
  set(GLOO_INCLUDE_DIR ${CMAKE_CURRENT_SOURCE_DIR}/gloo_stand_in)
endif()
target_include_directories(cairn-torch SYSTEM PRIVATE ${GLOO_INCLUDE_DIR})

# Nothing names a symbol of LibTorch's CUDA half, which registers its kernels when it is loaded.
find_library(TORCH_CUDA_LIBRARY torch_cuda)
if(TORCH_CUDA_LIBRARY)
  target_link_libraries(cairn-torch PRIVATE
    "-Wl,--push-state,--no-as-needed,${TORCH_CUDA_LIBRARY},--pop-state")
endif()

find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(CUDAToolkit_FOUND AND NCCL_INCLUDE_DIR)
  if(TORCH_CUDA_LIBRARY)
    set(with_nccl cairn-torch)
  else()
    # It cannot be linked here, but it is compiled, so that it is checked wherever CUDA's headers are.
    set(with_nccl cairn_nccl_check)
    add_library(${with_nccl} OBJECT gang.cc)
    target_link_libraries(${with_nccl} PRIVATE cairn_base libtorch)
    target_include_directories(${with_nccl} SYSTEM PRIVATE ${GLOO_INCLUDE_DIR})
    target_compile_definitions(${with_nccl} PRIVATE USE_C10D_GLOO C10_CUDA_NO_CMAKE_CONFIGURE_FILE)
    target_compile_options(${with_nccl} PRIVATE -O0)
    set_target_properties(${with_nccl} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  endif()
  target_compile_definitions(${with_nccl} PRIVATE USE_C10D_NCCL)
  target_include_directories(${with_nccl} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR})
endif()
