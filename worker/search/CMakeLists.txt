# From scores to labels. No search knows a model, so none links LibTorch.
cairn_library(cairn_search
  SOURCES
    transducer_search.cc
)
