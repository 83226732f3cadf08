cairn_library(cairn_core
  SOURCES attempts.cc cluster.cc graph.cc placement.cc results.cc scheduler.cc steering.cc
  DEPS cairn_db absl::flat_hash_map absl::inlined_vector)
