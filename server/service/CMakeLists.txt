find_package(prometheus-cpp CONFIG REQUIRED)
find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)

# This is a library of its own, since the reader of site.yaml needs it but not the server.
cairn_library(cairn_notify_settings SOURCES notify/settings.cc DEPS cairn_workspace)

cairn_sources(sources . calls costs engine ledger notify store submission)
list(FILTER sources EXCLUDE REGEX "/notify/settings\\.cc$")
cairn_library(cairn_server
  SOURCES ${sources}
  DEPS
    cairn_channel cairn_core cairn_describe cairn_manifest cairn_report gRPC::grpc++_reflection
    spdlog::spdlog cairn_notify_settings OpenSSL::SSL)
target_link_libraries(cairn_server PRIVATE prometheus-cpp::pull)
target_include_directories(cairn_server SYSTEM PRIVATE ${HTTPLIB_INCLUDE_DIR})
# These options must be the dashboard's, since the linker keeps one copy of the HTTP library's code.
set_source_files_properties(notify/webhook.cc PROPERTIES
  COMPILE_OPTIONS -O0
  COMPILE_DEFINITIONS CPPHTTPLIB_OPENSSL_SUPPORT)
