cairn_library(cairn_kinds
  SOURCES kinds.cc kinds_checkpoints.cc kinds_export.cc kinds_general.cc kinds_ops.cc
          kinds_returnn.cc kinds_speech.cc kinds_train.cc names.cc params.cc schema.cc
  DEPS cairn_base nlohmann_json::nlohmann_json)
# Optimising these long initialisers would take most of the compile time. The general kinds are
# exempt, since their checks run for each job of a large sweep.
file(GLOB declarations CONFIGURE_DEPENDS kinds_*.cc)
list(FILTER declarations EXCLUDE REGEX general)
set_source_files_properties(${declarations} PROPERTIES COMPILE_OPTIONS -O0)

cairn_library(cairn_describe
  SOURCES describe.cc
  DEPS cairn_kinds cairn_messages)
cairn_library(cairn_spec
  SOURCES compiler.cc param_reader.cc python_model.cc recipe.cc requirements.cc settings.cc
  DEPS cairn_kinds cairn_files cairn_messages absl::flat_hash_map)
