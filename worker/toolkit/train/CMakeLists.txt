# What needs no LibTorch, and so is quick to test.
find_package(re2 CONFIG REQUIRED)
cairn_library(cairn_long_paths SOURCES long_audio/best_path.cc long_audio/corridor.cc)
# At -O2 the loop over positions is not vectorised.
if(NOT CAIRN_SANITIZE)
  target_compile_options(cairn_long_paths PRIVATE -O3)
endif()
cairn_library(cairn_train_plan
  SOURCES ask_python.cc early_stopping.cc lifeline.cc python/trust.cc rendezvous.cc run_folder.cc
          schedule.cc step_curves.cc topology.cc totals.cc usage_meter.cc weight_groups.cc
  DEPS cairn_data cairn_graph cairn_job cairn_long_paths cairn_recognition cairn_returnn re2::re2 ${CMAKE_DL_LIBS})

# All that the trainer links besides what is compiled for one PyTorch.
find_package(onnxruntime CONFIG REQUIRED)
add_library(cairn_trainer_base INTERFACE)
target_link_libraries(cairn_trainer_base INTERFACE
  cairn_train_plan cairn_layers cairn_kinds cairn_scoring cairn_subwords
  $<LINK_ONLY:cairn_export> onnxruntime::onnxruntime)

include(Trainer.cmake)
