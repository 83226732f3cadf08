# Every process of every job loads this, also inside containers with an older C library. So it links
# nothing but libc, and calls only what glibc has had for long.
add_library(cairn_hooks MODULE
  handover.cc interpose.cc pipes.cc system.cc trace.cc copies.cc python.cc steps.cc)
target_include_directories(cairn_hooks PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(cairn_hooks PRIVATE
  -fno-exceptions -fno-rtti -fno-threadsafe-statics -fno-sanitize=all -O2 -U_FORTIFY_SOURCE
  -fvisibility=hidden)
target_link_options(cairn_hooks PRIVATE
  -nodefaultlibs -nostartfiles -fno-sanitize=all LINKER:-z,noseparate-code LINKER:-z,norelro)
target_link_libraries(cairn_hooks PRIVATE c)
set_target_properties(cairn_hooks PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/cairn)
configure_file(strict.sh ${PROJECT_BINARY_DIR}/lib/cairn/strict.sh COPYONLY)
