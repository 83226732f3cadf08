# From scores to labels. No search knows a model, so none links LibTorch.
cairn_library(cairn_search
  SOURCES
    ctc_prefix.cc
    ctc_search.cc
    label_search.cc
    transducer_search.cc
)
