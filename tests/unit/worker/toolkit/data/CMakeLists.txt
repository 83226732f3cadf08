cairn_test(labels_test
  SOURCES lexicon_test.cc long_paths_test.cc vocabulary_test.cc
  DEPS cairn_train_plan)
