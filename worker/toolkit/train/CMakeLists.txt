# What needs no LibTorch, and so is quick to test.
find_package(re2 CONFIG REQUIRED)
cairn_library(cairn_train_plan FOLDERS bookkeeping ranks topologies user_code
  DEPS cairn_data cairn_graph cairn_job cairn_recognition cairn_returnn re2::re2 ${CMAKE_DL_LIBS})
# At -O2 the search's loop over positions is not vectorised.
if(NOT CAIRN_SANITIZE)
  set_source_files_properties(topologies/best_path.cc topologies/corridor.cc
    PROPERTIES COMPILE_OPTIONS -O3)
endif()

# All that the trainer links besides what is compiled for one PyTorch.
find_package(onnxruntime CONFIG REQUIRED)
add_library(cairn_trainer_base INTERFACE)
target_link_libraries(cairn_trainer_base INTERFACE
  cairn_train_plan cairn_layers cairn_kinds cairn_scoring cairn_subwords
  $<LINK_ONLY:cairn_export> onnxruntime::onnxruntime)

include(Trainer.cmake)
