add_subdirectory(kernels)
add_subdirectory(cuda)
add_subdirectory(bindings)
add_subdirectory(torch)
