cairn_test(base_test SOURCES text_test.cc DEPS cairn_base)
