# Highway includes a source once for each instruction set, so it must be compiled by itself.
set(CMAKE_UNITY_BUILD OFF)
cairn_library(cairn_layers FOLDERS . DEPS cairn_kernels)
# With these the compiler vectorises its plain loops, in which the ReLU would be a random branch.
set_source_files_properties(halving.cc PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
target_link_libraries(cairn_layers PRIVATE cairn_highway)
