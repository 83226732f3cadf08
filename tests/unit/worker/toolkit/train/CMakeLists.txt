cairn_test(train_plan_test SOURCES label_list_test.cc mixture_test.cc plan_test.cc rendezvous_test.cc
  DEPS cairn_train_plan)

cairn_test_tool(job_file SOURCES job_file.cc DEPS cairn_spec)
cairn_test_tool(run_graph SOURCES run_graph.cc DEPS cairn_trainer cairn_graph)
cairn_test_tool(walk_prefixes SOURCES walk_prefixes.cc DEPS cairn_trainer cairn_data)
