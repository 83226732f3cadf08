cairn_program(cairn-torch SOURCES main.cc
  DEPS cairn_files nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
add_dependencies(cairn-torch cairn_trainer)
