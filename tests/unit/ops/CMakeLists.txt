find_package(hwy CONFIG REQUIRED)

cairn_test(kernels_test SOURCES dropout_test.cc edit_distance_test.cc openfst_test.cc DEPS cairn_layers)

cairn_test(emulator_test SOURCES emulator_test.cc gpu_dropout_test.cc DEPS cairn_emulated_kernels)

# Lets the Python tests choose the vector width of the CPU's kernels.
add_library(cairn_vector_width MODULE vector_width.cc)
target_link_libraries(cairn_vector_width PRIVATE hwy::hwy)
set_target_properties(cairn_vector_width PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)
