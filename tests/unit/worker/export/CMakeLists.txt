cairn_test(export_test SOURCES export_test.cc DEPS cairn_export)
