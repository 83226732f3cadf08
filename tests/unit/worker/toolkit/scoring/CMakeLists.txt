cairn_test(scoring_test SOURCES aligner_test.cc DEPS cairn_scoring)
