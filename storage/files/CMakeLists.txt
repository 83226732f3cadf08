cairn_library(cairn_files
  SOURCES content.cc digest.cc file.cc mounts.cc process.cc python.cc
  DEPS cairn_base OpenSSL::Crypto)
