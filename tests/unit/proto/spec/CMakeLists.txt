cairn_test(spec_test SOURCES identity_test.cc DEPS cairn_spec cairn_experiment)
cairn_test(struct_json_test SOURCES struct_json_test.cc DEPS cairn_kinds cairn_params)
cairn_test(layer_checks_test SOURCES layer_checks_test.cc loss_names_test.cc DEPS cairn_spec)
cairn_test(settings_test SOURCES settings_test.cc DEPS cairn_spec)
