# The environment's iconv.h belongs to GNU libiconv, not to the C library.
find_library(ICONV_LIBRARY iconv REQUIRED)
cairn_library(cairn_experiment
  SOURCES document.cc encoding.cc expand.cc experiment_file.cc outline.cc override.cc
          parallel_parse.cc python_recipe.cc reference.cc sweep.cc table.cc written_size.cc
  DEPS cairn_files cairn_kinds cairn_messages absl::flat_hash_map yaml-cpp::yaml-cpp
       ${ICONV_LIBRARY} Threads::Threads)
