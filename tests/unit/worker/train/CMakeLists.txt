cairn_test(train_plan_test SOURCES plan_test.cc DEPS cairn_train_plan)

add_executable(job_file job_file.cc)
target_link_libraries(job_file PRIVATE cairn_spec)
target_compile_options(job_file PRIVATE -O0)
set_target_properties(job_file PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

add_executable(run_graph run_graph.cc)
target_link_libraries(run_graph PRIVATE cairn_interpreter)
target_compile_options(run_graph PRIVATE -O0)
set_target_properties(run_graph PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
