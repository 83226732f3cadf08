find_package(re2 CONFIG REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)

cairn_library(cairn_corpus_jobs
  SOURCES corpora/export_corpus.cc corpora/exported_audio.cc corpora/hold_out.cc corpora/normalize.cc
          corpora/store.cc
  DEPS cairn_audio cairn_job ${UTF8PROC_LIBRARY})

cairn_program(cairn-task
  SOURCES checkpoints.cc compile_native_op.cc corpus.cc features.cc function.cc keep_input.cc main.cc score.cc select.cc
          language_models.cc listen.cc recognize.cc
  DEPS cairn_audio cairn_corpus_jobs cairn_data cairn_job cairn_kernels cairn_ngram cairn_op_maker cairn_returnn
       cairn_recognition cairn_scoring re2::re2 Threads::Threads)
