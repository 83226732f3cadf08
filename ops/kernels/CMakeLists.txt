# Highway includes a source once for each instruction set, so it must be compiled by itself.
set(CMAKE_UNITY_BUILD OFF)
if(CAIRN_SANITIZE)
  add_compile_options(-O1)  # Unoptimised vector code is too slow even for tests.
endif()

cairn_library(cairn_kernels
  SOURCES automata.cc buffer.cc ctc_check.cc dump_file.cc openfst.cc parallel.cc staircase.cc)
target_link_libraries(cairn_kernels PRIVATE -fopenmp)
set_source_files_properties(parallel.cc PROPERTIES COMPILE_OPTIONS -fopenmp)

# deploy/gpu-check builds on hosts that have no Highway.
if(CAIRN_WITHOUT_CPU_KERNELS)
  target_sources(cairn_kernels PRIVATE no_cpu_backend.cc)
  return()
endif()

find_package(hwy CONFIG REQUIRED)
target_sources(cairn_kernels PRIVATE
  automata_paths.cc block_sparse.cc cpu_backend.cc ctc.cc edge_table.cc edit_batch.cc
  edit_distance.cc lstm.cc lstm_gates.cc lstm_schedule.cc matrix.cc)
target_link_libraries(cairn_kernels PRIVATE hwy::hwy)
# The portable kernels are plain loops, which only -O3 turns into vector code.
set_source_files_properties(cpu_backend.cc PROPERTIES COMPILE_OPTIONS -O3)
# Each Highway target compiles every kernel again. These remain: AVX-512, AVX2, SSE2 and NEON.
set(unused_targets HWY_SSSE3 HWY_SSE4 HWY_AVX3_DL HWY_AVX3_ZEN4 HWY_AVX3_SPR HWY_AVX10_2
    HWY_ALL_SVE HWY_NEON_BF16 HWY_RVV)
list(JOIN unused_targets "|" unused_targets)
target_compile_definitions(cairn_kernels PRIVATE "HWY_DISABLED_TARGETS=(${unused_targets})")
