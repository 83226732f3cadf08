# Each folder uses only those before it.
cairn_library(cairn_agent
  FOLDERS common cluster gpus environment inputs staging stalls results launch .
  DEPS cairn_channel cairn_kinds cairn_manifest cairn_supervision spdlog::spdlog ${CMAKE_DL_LIBS})
add_dependencies(cairn_agent cairn-supervisor cairn_hooks)
