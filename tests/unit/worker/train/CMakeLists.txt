cairn_test(train_plan_test SOURCES plan_test.cc DEPS cairn_train_plan)
