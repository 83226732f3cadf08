# From scores to labels. No search knows a model, so none links LibTorch.
cairn_library(cairn_search
  SOURCES
    ctc_prefix.cc
    frame_search.cc
    label_search.cc
    lattice.cc
    pauses.cc
    text_scorer.cc
    transducer_search.cc
    word_tree.cc
  DEPS cairn_ngram absl::flat_hash_map nlohmann_json::nlohmann_json
)
