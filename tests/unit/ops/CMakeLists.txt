cairn_test(kernels_test SOURCES edit_distance_test.cc DEPS cairn_kernels)
