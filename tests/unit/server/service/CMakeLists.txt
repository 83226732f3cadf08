cairn_sources(sources engine notify store submission)
cairn_test(service_test SOURCES ${sources} DEPS cairn_server)
