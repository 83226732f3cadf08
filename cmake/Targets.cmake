# What users run, and what linters need to exist before they can read the sources.
add_custom_target(programs)
add_custom_target(generated_sources)

# cairn_sources(VARIABLE FOLDER...): every .cc file that lies directly in those folders. So a new
# file is compiled without an entry in any list.
function(cairn_sources variable)
  set(sources "")
  foreach(folder IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH folder NORMALIZE)
    cmake_path(APPEND folder *.cc OUTPUT_VARIABLE pattern)
    file(GLOB found CONFIGURE_DEPENDS ${pattern})
    list(APPEND sources ${found})
  endforeach()
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# cairn_library(NAME [FOLDERS ...] [SOURCES ...] DEPS ...): a static library whose includes start at
# the root.
function(cairn_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FOLDERS;SOURCES;DEPS")
  cairn_sources(sources ${arg_FOLDERS})
  add_library(${name} STATIC ${sources} ${arg_SOURCES})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PUBLIC ${arg_DEPS})
endfunction()

# cairn_program(NAME [FOLDERS ...] [SOURCES ...] DEPS ...): an executable that users get.
function(cairn_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FOLDERS;SOURCES;DEPS")
  cairn_sources(sources ${arg_FOLDERS})
  add_executable(${name} ${sources} ${arg_SOURCES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE ${arg_DEPS})
  add_dependencies(programs ${name})
endfunction()

# cairn_test(NAME [OPTIMIZE] [LABEL unit] SOURCES ... DEPS ...): a GoogleTest program that runs in
# the repository's root. Tests compile without optimisation, in half the time, unless they ask.
function(cairn_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "OPTIMIZE" "LABEL" "SOURCES;DEPS")
  if(NOT arg_LABEL)
    set(arg_LABEL unit)
  endif()
  add_executable(${name} ${arg_SOURCES})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE ${arg_DEPS} GTest::gmock GTest::gtest_main)
  if(NOT arg_OPTIMIZE)
    target_compile_options(${name} PRIVATE -O0)
  endif()
  gtest_discover_tests(${name}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    DISCOVERY_MODE PRE_TEST
    DISCOVERY_TIMEOUT 60
    PROPERTIES LABELS ${arg_LABEL})
endfunction()

# cairn_embed(TARGET FUNCTION FILE...): compiles files into TARGET, which gets
# `std::string_view FUNCTION(std::string_view name)`: a file's bytes by its last name, or nothing.
function(cairn_embed target function)
  set(cases "")
  set(files "")
  foreach(file IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH file)
    list(APPEND files ${file})
    cmake_path(GET file FILENAME name)
    string(APPEND cases "  if (name == \"${name}\") {\n"
      "    static const unsigned char bytes[] = {\n#embed \"${file}\"\n    };\n"
      "    return {reinterpret_cast<const char*>(bytes), sizeof bytes};\n  }\n")
  endforeach()
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${function}.cc)
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT "#include <string_view>\nnamespace cairn {
std::string_view @function@(std::string_view name) {\n@cases@  return {};\n}\n}\n")
  target_sources(${target} PRIVATE ${source})
  set_source_files_properties(${source} PROPERTIES OBJECT_DEPENDS "${files}"
    SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

# cairn_test_tool(NAME SOURCES ... DEPS ...): a program in tests/bin that the Python tests run.
function(cairn_test_tool name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;DEPS")
  add_executable(${name} ${arg_SOURCES})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  target_link_libraries(${name} PRIVATE ${arg_DEPS})
  target_compile_options(${name} PRIVATE -O0)
endfunction()
