cairn_program(cairn-torch SOURCES main.cc DEPS cairn_files ${CMAKE_DL_LIBS})
add_dependencies(cairn-torch cairn_trainer)
