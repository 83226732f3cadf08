cairn_library(cairn_client
  SOURCES client.cc
  DEPS cairn_channel)
