cairn_library(cairn_core
  FOLDERS .
  DEPS cairn_db absl::btree absl::flat_hash_map absl::flat_hash_set absl::inlined_vector)
