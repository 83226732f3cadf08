cairn_test(report_test SOURCES plot_test.cc DEPS cairn_report)
