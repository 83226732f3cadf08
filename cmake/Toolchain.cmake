set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Headers take most of the time that a source needs to compile and to lint, so the sources of a
# target are compiled in batches. Their file-local names must therefore differ.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 7)

# Designated initialisers leave fields at their defaults on purpose.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")
# Every shared library that a program loads costs start-up time.
add_link_options(LINKER:--as-needed)

# Relative paths in the cache let clones in different folders share objects.
find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE} base_dir=${PROJECT_SOURCE_DIR} hash_dir=false)
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

set(CAIRN_SANITIZE "" CACHE STRING "Sanitizers to build with, as in address,undefined")
if(CAIRN_SANITIZE)
  # Abseil and protobuf lay out their classes anew when they see these macros, and their libraries
  # were built without them. Optimising instrumented code would double the compile time.
  add_compile_options(-fsanitize=${CAIRN_SANITIZE} -O0 -g1 -fno-omit-frame-pointer -w
    -U__SANITIZE_ADDRESS__ -U__SANITIZE_THREAD__ -U__has_feature)
  if(CAIRN_SANITIZE MATCHES undefined)
    # With these, GCC cannot compile Abseil's hash maps. The address sanitizer catches null too.
    add_compile_options(-fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute)
  endif()
  if(CAIRN_SANITIZE STREQUAL thread)
    add_compile_definitions(CAIRN_THREAD_SANITIZER)
    string(APPEND CMAKE_EXE_LINKER_FLAGS " -Wl,--version-script=${CMAKE_CURRENT_LIST_DIR}/sanitized.map")
  endif()
  add_link_options(-fsanitize=${CAIRN_SANITIZE})
endif()
