# The libraries that use the C++ API of one PyTorch. They need the targets of cmake/Torch.cmake,
# `cairn_ops` and `cairn_trainer_base`, and nothing else of the project's.
set(sources criterion entry gang interpreter learner model onnx_export onnx_model optimizer
  own_operators recognize runtime stored_tensors trainer)
list(TRANSFORM sources REPLACE ".+" "${CMAKE_CURRENT_LIST_DIR}/\\0.cc")
add_library(cairn_trainer SHARED ${sources} ${PROJECT_SOURCE_DIR}/ops/torch/definitions.cc)
target_include_directories(cairn_trainer PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(cairn_trainer SYSTEM PUBLIC ${CMAKE_CURRENT_LIST_DIR}/gloo_stand_in)
target_link_libraries(cairn_trainer PUBLIC libtorch PRIVATE cairn_ops cairn_trainer_base)
target_link_options(cairn_trainer PRIVATE LINKER:--no-undefined)
# These sources only call LibTorch; optimising its templates would double their compile time.
target_compile_options(cairn_trainer PRIVATE -O1)
target_compile_definitions(cairn_trainer PUBLIC USE_C10D_GLOO)
set_target_properties(cairn_trainer PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/cairn)
