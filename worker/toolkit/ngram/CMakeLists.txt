cairn_library(cairn_ngram
  FOLDERS .
  DEPS cairn_manifest absl::crc32c absl::str_format)
