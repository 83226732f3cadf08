# Generated sources have file-local names in common.
set(CMAKE_UNITY_BUILD OFF)

# Generated code is included as "cairn/v1/NAME.pb.h".
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
set(services client worker)
set(message_sources)
set(service_sources)
foreach(name graph state ${services})
  set(stem ${generated}/cairn/v1/${name})
  set(outputs ${stem}.pb.cc ${stem}.pb.h)
  set(plugin)
  list(APPEND message_sources ${stem}.pb.cc)
  if(name IN_LIST services)
    list(APPEND outputs ${stem}.grpc.pb.cc ${stem}.grpc.pb.h)
    list(APPEND service_sources ${stem}.grpc.pb.cc)
    set(plugin --grpc_out=${generated} --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
  endif()
  add_custom_command(OUTPUT ${outputs}
    COMMAND protobuf::protoc -I${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${generated} ${plugin}
            cairn/v1/${name}.proto
    DEPENDS cairn/v1/${name}.proto)
endforeach()
add_custom_target(cairn_protoc DEPENDS ${message_sources} ${service_sources})
add_dependencies(generated_sources cairn_protoc)

cairn_library(cairn_messages SOURCES ${message_sources} DEPS protobuf::libprotobuf)
target_include_directories(cairn_messages SYSTEM PUBLIC ${generated})
cairn_library(cairn_services SOURCES ${service_sources} DEPS cairn_messages gRPC::grpc++)
add_dependencies(cairn_messages cairn_protoc)
add_dependencies(cairn_services cairn_protoc)
# Stubs only forward calls, and take three times as long to compile when optimised.
target_compile_options(cairn_services PRIVATE -O0 -w)
target_compile_options(cairn_messages PRIVATE -O1 -w)
if(CAIRN_SANITIZE)
  target_compile_options(cairn_messages PRIVATE -O0 -fno-sanitize=all)
  target_compile_options(cairn_services PRIVATE -fno-sanitize=all)
endif()

set(CMAKE_UNITY_BUILD ON)
add_subdirectory(spec)
# `./dev generate` writes this folder. A job reads its parameters once, so it is not optimised.
cairn_library(cairn_params SOURCES params/json.cc DEPS cairn_base nlohmann_json::nlohmann_json)
target_compile_options(cairn_params PRIVATE -O0)
add_subdirectory(workspace)
