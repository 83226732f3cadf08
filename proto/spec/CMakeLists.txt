# Optimising the declarations' long initialisers would take most of the compile time. Looking up a
# kind and checking the general kinds are optimised, since they run for each job of a large sweep.
cairn_sources(declarations kinds training)
list(FILTER declarations EXCLUDE REGEX "/kinds/(describe|general|kinds)\\.cc$")
add_library(cairn_declarations OBJECT ${declarations})
target_link_libraries(cairn_declarations PRIVATE cairn_base nlohmann_json::nlohmann_json)
target_compile_options(cairn_declarations PRIVATE -O0)

cairn_library(cairn_kinds
  FOLDERS .
  SOURCES kinds/general.cc kinds/kinds.cc $<TARGET_OBJECTS:cairn_declarations>
  DEPS cairn_base nlohmann_json::nlohmann_json)

cairn_library(cairn_describe
  SOURCES kinds/describe.cc
  DEPS cairn_kinds cairn_messages)
cairn_library(cairn_spec
  FOLDERS compiler job
  DEPS cairn_kinds cairn_files cairn_messages absl::flat_hash_map absl::flat_hash_set absl::inlined_vector)
