cairn_library(cairn_job
  SOURCES child.cc job.cc
  DEPS cairn_files cairn_kinds cairn_params)
