cairn_library(cairn_returnn
  SOURCES compile_graph.cc compile_op.cc config.cc forward.cc mpi.cc python.cc training.cc
          watcher.cc
  DEPS cairn_formats cairn_job)
# These jobs only wait for Python, and optimising them would double their compile time.
target_compile_options(cairn_returnn PRIVATE -O0)
