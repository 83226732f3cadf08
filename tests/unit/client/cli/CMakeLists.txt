cairn_test(console_test SOURCES console_test.cc DEPS cairn_console)
