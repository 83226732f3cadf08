cairn_test(files_test SOURCES files_test.cc DEPS cairn_files)
