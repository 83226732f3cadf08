cairn_library(cairn_job
  SOURCES child.cc job.cc
  DEPS cairn_files nlohmann_json::nlohmann_json)
