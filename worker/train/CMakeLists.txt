# What needs no LibTorch, and so is quick to test.
cairn_library(cairn_train_plan
  SOURCES description.cc dropout_mask.cc rendezvous.cc run_folder.cc schedule.cc search.cc
          train_data.cc
  DEPS cairn_data cairn_graph cairn_job)

cairn_program(cairn-torch
  SOURCES criterion.cc gang.cc interpreter.cc learner.cc main.cc model.cc optimizer.cc recognize.cc
          trainer.cc
  DEPS cairn_train_plan cairn_kernels cairn_ops_torch libtorch)
# These sources only call LibTorch; optimising its templates would double their compile time.
target_compile_options(cairn-torch PRIVATE -O1)
target_compile_definitions(cairn-torch PRIVATE USE_C10D_GLOO)

find_path(GLOO_INCLUDE_DIR gloo/context.h)
if(NOT GLOO_INCLUDE_DIR)
  set(GLOO_INCLUDE_DIR ${CMAKE_CURRENT_SOURCE_DIR}/gloo_stand_in)
endif()
target_include_directories(cairn-torch SYSTEM PRIVATE ${GLOO_INCLUDE_DIR})
