include(GoogleTest)

# Each folder under unit/ mirrors a source folder and declares its own test programs.
file(GLOB_RECURSE test_lists CONFIGURE_DEPENDS unit/CMakeLists.txt sim/CMakeLists.txt stand_in/CMakeLists.txt)
foreach(test_list IN LISTS test_lists)
  cmake_path(GET test_list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
