cairn_test_tool(typed_output SOURCES typed_output.cc DEPS cairn_client)
