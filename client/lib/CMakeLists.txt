cairn_library(cairn_client
  SOURCES checkpoints.cc client.cc
  DEPS cairn_channel)
