# find_package(cairn) gives two targets:
#   cairn::client  client/lib/client.h and client/experiment/experiment_file.h
#   cairn::ops     ops/kernels/backend.h and its neighbours: the CPU kernels, on plain pointers
if(TARGET cairn::client)
  return()
endif()

get_filename_component(_cairn_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(_cairn_libraries "${_cairn_prefix}/lib/cairn")

function(_cairn_import target library)
  add_library(${target} SHARED IMPORTED)
  # The C++ runtime is named because the compiler's own may be older than the libraries need.
  set_target_properties(${target} PROPERTIES
    IMPORTED_LOCATION "${_cairn_libraries}/${library}"
    IMPORTED_SONAME ${library}
    INTERFACE_COMPILE_FEATURES cxx_std_20
    INTERFACE_INCLUDE_DIRECTORIES "${_cairn_prefix}/include/cairn"
    INTERFACE_LINK_LIBRARIES "${ARGN};${_cairn_libraries}/libstdc++.so.6"
    INTERFACE_LINK_OPTIONS LINKER:--as-needed)
endfunction()

# The client's headers use Abseil and Protobuf, whose inline code calls into these.
file(GLOB _cairn_inlined
  "${_cairn_libraries}/libprotobuf.so*" "${_cairn_libraries}/libabsl_*" "${_cairn_libraries}/libutf8_*")
_cairn_import(cairn::client libcairn_client.so ${_cairn_inlined})
_cairn_import(cairn::ops libcairn_kernels.so)

unset(_cairn_inlined)
unset(_cairn_libraries)
unset(_cairn_prefix)
