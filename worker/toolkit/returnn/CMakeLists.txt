cairn_library(cairn_returnn
  FOLDERS .
  DEPS cairn_formats cairn_job)
# These jobs only wait for Python, and optimising them would double their compile time.
target_compile_options(cairn_returnn PRIVATE -O0)
