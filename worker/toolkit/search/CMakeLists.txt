# From scores to labels. No search knows a model, so none links LibTorch.
cairn_library(cairn_search
  FOLDERS .
  DEPS cairn_ngram absl::flat_hash_map)
