# Its own CMake package would add compression libraries, which pages of this size do not need.
find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)

cairn_library(cairn_web
  SOURCES api.cc dashboard.cc score_files.cc
  DEPS cairn_client nlohmann_json::nlohmann_json OpenSSL::SSL)
target_include_directories(cairn_web SYSTEM PRIVATE ${HTTPLIB_INCLUDE_DIR})
# Optimising the HTTP library takes a minute, and no one would notice the gain.
set_source_files_properties(dashboard.cc PROPERTIES
  COMPILE_OPTIONS -O0
  COMPILE_DEFINITIONS CPPHTTPLIB_OPENSSL_SUPPORT)

file(GLOB pages CONFIGURE_DEPENDS static/*)
cairn_embed(cairn_web EmbeddedPage ${pages})
