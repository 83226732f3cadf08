cairn_library(cairn_workspace
  SOURCES endpoint.cc lock.cc privacy.cc workspace.cc
  DEPS cairn_files nlohmann_json::nlohmann_json)
cairn_library(cairn_channel
  SOURCES channel.cc
  DEPS cairn_workspace cairn_services)
