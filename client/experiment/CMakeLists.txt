cairn_library(cairn_experiment
  FOLDERS .
  DEPS cairn_files cairn_kinds cairn_messages absl::flat_hash_map yaml-cpp::yaml-cpp)
