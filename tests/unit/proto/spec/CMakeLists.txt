cairn_test(spec_test SOURCES identity_test.cc DEPS cairn_spec cairn_experiment)
