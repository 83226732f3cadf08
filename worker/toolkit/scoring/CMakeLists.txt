# Counting errors.
find_package(re2 CONFIG REQUIRED)

cairn_library(cairn_scoring
  FOLDERS .
  DEPS cairn_formats cairn_kernels re2::re2)
