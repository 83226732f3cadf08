cairn_test(ngram_test SOURCES image_cache_test.cc model_test.cc DEPS cairn_ngram)
