# The shared libraries behind find_package(cairn). They are made of the objects that the programs
# have, so they cost only a link.
function(cairn_sdk_library name)
  add_library(${name}_sdk SHARED EXCLUDE_FROM_ALL)
  foreach(part IN LISTS ARGN)
    target_sources(${name}_sdk PRIVATE $<TARGET_OBJECTS:${part}>)
  endforeach()
  target_link_libraries(${name}_sdk PRIVATE ${ARGN})
  target_link_options(${name}_sdk PRIVATE LINKER:--no-undefined)
  set_target_properties(${name}_sdk PROPERTIES
    LINKER_LANGUAGE CXX OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sdk)
  add_dependencies(sdk ${name}_sdk)
endfunction()

add_custom_target(sdk)
cairn_sdk_library(cairn_client
  cairn_base cairn_client cairn_experiment cairn_files cairn_messages cairn_workspace)
cairn_sdk_library(cairn_kernels cairn_kernels)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/sdk/cairnConfigVersion.cmake
  COMPATIBILITY SameMajorVersion)
