find_package(re2 CONFIG REQUIRED)

cairn_library(cairn_corpus_jobs FOLDERS corpora DEPS cairn_audio cairn_job)

cairn_program(cairn-task
  FOLDERS .
  DEPS cairn_audio cairn_corpus_jobs cairn_data cairn_job cairn_kernels cairn_ngram cairn_op_maker
       cairn_recognition cairn_returnn cairn_scoring re2::re2 Threads::Threads)
