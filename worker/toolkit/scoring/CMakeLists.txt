# Counting errors.
find_package(re2 CONFIG REQUIRED)

cairn_library(cairn_scoring
  SOURCES
    aligner.cc corridor.cc glm.cc network.cc notation.cc pairing.cc report.cc scores.cc spelling.cc
    statistics.cc timed_words.cc transcripts.cc
  DEPS cairn_formats cairn_kernels re2::re2)
