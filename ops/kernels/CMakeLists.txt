find_package(hwy CONFIG REQUIRED)

cairn_library(cairn_kernels
  SOURCES block_sparse.cc buffer.cc ctc.cc edit_distance.cc lstm.cc lstm_gates.cc lstm_schedule.cc matrix.cc
          parallel.cc)
target_link_libraries(cairn_kernels PRIVATE hwy::hwy -fopenmp)
set_source_files_properties(parallel.cc PROPERTIES COMPILE_OPTIONS -fopenmp)
# Each Highway target compiles every kernel again. These remain: AVX-512, AVX2, SSE2 and NEON.
set(unused_targets HWY_SSSE3 HWY_SSE4 HWY_AVX3_DL HWY_AVX3_ZEN4 HWY_AVX3_SPR HWY_AVX10_2
    HWY_ALL_SVE HWY_NEON_BF16 HWY_RVV)
list(JOIN unused_targets "|" unused_targets)
target_compile_definitions(cairn_kernels PRIVATE "HWY_DISABLED_TARGETS=(${unused_targets})")
