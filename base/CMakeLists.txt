find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)
# The environment's iconv.h belongs to GNU libiconv, not to the C library.
find_library(ICONV_LIBRARY iconv REQUIRED)

# The libraries that Python loads each compile older_runtime.cc for themselves.
cairn_sources(sources .)
list(FILTER sources EXCLUDE REGEX "/older_runtime\\.cc$")
cairn_library(cairn_base
  SOURCES ${sources}
  DEPS absl::status absl::statusor absl::strings absl::str_format
       ${ICONV_LIBRARY} ${UTF8PROC_LIBRARY})
# In an object of its own, it makes only the programs that decode text load libiconv.
set_source_files_properties(text_decoder.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
