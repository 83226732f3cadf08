# The built-in operators' kernels, which are linked into the libraries made for them.
add_library(cairn_builtin_ops STATIC
  builtin_call.cc ${PROJECT_SOURCE_DIR}/base/older_runtime.cc
  $<TARGET_OBJECTS:cairn_kernels> $<TARGET_OBJECTS:cairn_ops_bindings>)
target_include_directories(cairn_builtin_ops PRIVATE ${PROJECT_SOURCE_DIR})

find_package(hwy CONFIG REQUIRED)
cairn_library(cairn_op_maker
  SOURCES blas.cc build.cc description.cc source.cc
  DEPS cairn_files nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp hwy::hwy ${CMAKE_DL_LIBS})
# All of its time goes to the compiler that it starts.
target_compile_options(cairn_op_maker PRIVATE -O0)
target_compile_definitions(cairn_op_maker PRIVATE "CAIRN_BUILD_COMPILER=\"${CMAKE_CXX_COMPILER}\"")
set(archive ${CMAKE_CURRENT_BINARY_DIR}/libcairn_builtin_ops.a)
cairn_embed(cairn_op_maker OpMakerFile op_interface.h op_support.h builtin_ops.yaml ${archive})
add_dependencies(cairn_op_maker cairn_builtin_ops)

# What cairn.ops.OpMaker loads.
add_library(cairn_op_maker_c SHARED python_support.cc ${PROJECT_SOURCE_DIR}/base/older_runtime.cc)
target_link_libraries(cairn_op_maker_c PRIVATE cairn_op_maker)
target_compile_options(cairn_op_maker_c PRIVATE -O0)
set_target_properties(cairn_op_maker_c PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/cairn/ops)
add_dependencies(programs cairn_op_maker_c)
