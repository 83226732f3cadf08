cairn_library(cairn_files FOLDERS . DEPS cairn_base OpenSSL::Crypto)
target_link_libraries(cairn_files PRIVATE nlohmann_json::nlohmann_json)
