# These include little, and each has a Forward and a Backward of its own.
set(CMAKE_UNITY_BUILD OFF)
cairn_library(cairn_ops_bindings
  SOURCES automata_ops.cc block_sparse_ops.cc chunk_ops.cc ctc_ops.cc edit_distance_ops.cc
          lstm_2d_ops.cc lstm_ops.cc operators.cc transducer_ops.cc
  DEPS cairn_kernels)
# They only check arguments and fill in structs.
target_compile_options(cairn_ops_bindings PRIVATE -O1)
