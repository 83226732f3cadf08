cairn_library(cairn_job
  SOURCES job.cc
  DEPS cairn_files nlohmann_json::nlohmann_json)
