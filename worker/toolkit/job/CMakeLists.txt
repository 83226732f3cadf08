cairn_library(cairn_job
  FOLDERS .
  DEPS cairn_files cairn_kinds cairn_params)
