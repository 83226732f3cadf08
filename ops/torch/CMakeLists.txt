# The two libraries that cairn.ops and the trainer load. They keep to PyTorch's stable interface.
set_source_files_properties(${PROJECT_SOURCE_DIR}/base/older_runtime.cc PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON)
function(cairn_stable_library name)
  add_library(${name} SHARED ${ARGN} ${PROJECT_SOURCE_DIR}/base/older_runtime.cc)
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_compile_definitions(${name} PRIVATE TORCH_TARGET_VERSION=0x020b000000000000)
  target_link_options(${name} PRIVATE
    LINKER:--no-undefined LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/cairn/ops)
  add_dependencies(programs ${name})
endfunction()

cairn_stable_library(cairn_ops
  card_check.cc devices.cc kernels.cc python_support.cc samples.cc tensor.cc tensor_call.cc)
target_link_libraries(cairn_ops PRIVATE cairn_ops_bindings libtorch ${CMAKE_DL_LIBS})

if(TARGET cairn_cuda AND TARGET libtorch_cuda)
  cairn_stable_library(cairn_ops_cuda cuda_device.cc)
  target_link_libraries(cairn_ops_cuda PRIVATE cairn_ops cairn_cuda libtorch_cuda ${CMAKE_DL_LIBS})
  list(JOIN CMAKE_CUDA_ARCHITECTURES "," architectures)
  string(REGEX REPLACE "-[a-z]+" "" architectures ${architectures})
  target_compile_definitions(cairn_ops_cuda PRIVATE
    USE_CUDA "CAIRN_GPU_ARCHITECTURES=\"${architectures}\"")
endif()

# For a program on LibTorch's C++ API, which compiles the definitions against its own version.
add_library(cairn_ops_torch INTERFACE)
target_sources(cairn_ops_torch INTERFACE definitions.cc)
target_link_libraries(cairn_ops_torch INTERFACE cairn_ops libtorch)
if(TARGET cairn_ops_cuda)
  # Nothing names a symbol of this one, which registers its kernels when it is loaded.
  target_link_libraries(cairn_ops_torch INTERFACE
    "-Wl,--push-state,--no-as-needed" cairn_ops_cuda "-Wl,--pop-state")
endif()
