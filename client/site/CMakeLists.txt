cairn_library(cairn_site SOURCES site.cc DEPS cairn_experiment cairn_workspace)
