cairn_library(cairn_server
  SOURCES
    addresses.cc assignment.cc client_service.cc content_source.cc engine.cc exporter.cc inspect.cc
    logs.cc outputs.cc overview.cc server.cc status.cc steer.cc submit.cc summaries.cc tls.cc upkeep.cc
    wishes.cc worker_desk.cc worker_service.cc
  DEPS
    cairn_channel cairn_core cairn_describe cairn_manifest cairn_report gRPC::grpc++_reflection
    spdlog::spdlog)

find_package(prometheus-cpp CONFIG REQUIRED)
target_sources(cairn_server PRIVATE borrowing.cc capacity.cc metrics.cc)
target_link_libraries(cairn_server PRIVATE prometheus-cpp::pull)
