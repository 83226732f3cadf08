cairn_library(cairn_files
  SOURCES digest.cc file.cc
  DEPS cairn_base OpenSSL::Crypto)
