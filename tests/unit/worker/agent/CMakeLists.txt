cairn_sources(sources .)
cairn_test(agent_test SOURCES ${sources} DEPS cairn_agent)
