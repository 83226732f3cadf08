cairn_test(slurm_test SOURCES sizing_test.cc DEPS cairn_slurm)
