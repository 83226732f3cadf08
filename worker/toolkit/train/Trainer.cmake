# The libraries that use the C++ API of one PyTorch. They need the targets of cmake/Torch.cmake,
# `cairn_ops`, `cairn_ops_cuda`, `cuda_runtime` and `cairn_trainer_base`, and nothing else of the
# project's. Sources that include the same large headers stand together, to share a batch.
set(sources
  cpu_layers fused_operators gang gradients races
  host_twins interpreter own_operators recurrent runtime stored_tensors
  capture captured_network description train_data
  entry feeder gpu_report learner model onnx_model paths recognize replays
  start_from trainer problems saver weighing
  optimizers/built_in_rules optimizers/optimizer optimizers/python_rule python/bridge python/live_module
  forward front_end_graph front_end_step onnx_session scorer users_transform
  align long_audio/windows
  evaluation/evaluator evaluation/word_error_rate
  neural_lm perplexity
  losses/attention
  losses/attention_recognition
  losses/attention_search
  losses/causality
  losses/cross_entropy
  losses/ctc
  losses/frame_recognition
  losses/full_sum
  losses/intermediate_ctc
  losses/language_model
  losses/next_label
  losses/python_step
  losses/sequence_objective
  losses/table
  losses/transducer
  losses/transducer_recognition
  export/check export/files export/job export/label_exports export/sherpa_encoders export/sherpa_onnx
  export/small_model export/streaming export/streaming_graph export/transducer_export export/wrapper)
list(TRANSFORM sources REPLACE ".+" "${CMAKE_CURRENT_LIST_DIR}/\\0.cc")
add_library(cairn_trainer SHARED ${PROJECT_SOURCE_DIR}/ops/torch/definitions.cc ${sources})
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
  add_library(cairn_trainer_cuda MODULE ${CMAKE_CURRENT_LIST_DIR}/cuda_accelerator.cc)
  find_path(CAIRN_NCCL_HEADERS nccl.h REQUIRED HINTS ${NVIDIA_FOLDER}/nccl/include)
  find_library(CAIRN_NCCL libnccl.so.2 REQUIRED HINTS ${NVIDIA_FOLDER}/nccl/lib)
  target_include_directories(cairn_trainer_cuda SYSTEM PRIVATE ${CAIRN_NCCL_HEADERS})
  target_link_libraries(cairn_trainer_cuda PRIVATE
    cairn_trainer cairn_trainer_base cairn_ops_cuda libtorch_cuda cuda_runtime ${CAIRN_NCCL})
  target_link_options(cairn_trainer_cuda PRIVATE LINKER:--no-undefined)
  target_compile_options(cairn_trainer_cuda PRIVATE -O0)
  target_compile_definitions(cairn_trainer_cuda PRIVATE USE_C10D_NCCL)
  set_target_properties(cairn_trainer_cuda PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/cairn)
  add_dependencies(programs cairn_trainer_cuda)
endif()
