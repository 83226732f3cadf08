cairn_test(job_test SOURCES job_test.cc DEPS cairn_job)
