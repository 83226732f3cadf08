cairn_library(cairn_ngram
  SOURCES arpa_reader.cc estimator.cc image.cc image_builder.cc image_cache.cc model.cc pages.cc
          tape.cc words.cc
  DEPS cairn_manifest absl::crc32c absl::str_format)
