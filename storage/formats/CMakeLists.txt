# The server links this one, so it needs no heavy library.
cairn_library(cairn_manifest
  SOURCES kaldi_folder.cc manifest.cc text_file.cc
  DEPS cairn_files nlohmann_json::nlohmann_json)
