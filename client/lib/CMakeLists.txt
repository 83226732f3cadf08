cairn_library(cairn_client
  FOLDERS .
  DEPS cairn_channel)
