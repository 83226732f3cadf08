cairn_library(cairn_recognition
  FOLDERS .
  DEPS cairn_data cairn_job cairn_search)
