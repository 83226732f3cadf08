find_package(re2 CONFIG REQUIRED)

cairn_program(cairn-task
  SOURCES checkpoints.cc compile_native_op.cc corpus.cc features.cc function.cc keep_input.cc main.cc score.cc select.cc
          listen.cc
  DEPS cairn_audio cairn_job cairn_kernels cairn_op_maker cairn_returnn cairn_scoring re2::re2 Threads::Threads)
