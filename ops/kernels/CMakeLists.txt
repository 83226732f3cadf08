# Highway includes a source once for each instruction set, so it must be compiled by itself.
set(CMAKE_UNITY_BUILD OFF)
if(CAIRN_SANITIZE)
  add_compile_options(-O1)  # Unoptimised vector code is too slow even for tests.
endif()

find_package(hwy CONFIG REQUIRED)
cairn_library(cairn_kernels FOLDERS . cpu)
target_link_libraries(cairn_kernels PRIVATE -fopenmp cairn_highway)
set_source_files_properties(cpu/parallel.cc PROPERTIES COMPILE_OPTIONS -fopenmp)
# The portable kernels are plain loops, which only -O3 turns into vector code.
set_source_files_properties(cpu/cpu_backend.cc PROPERTIES COMPILE_OPTIONS -O3)
# Each Highway target compiles every kernel again. These remain: AVX-512, AVX2, SSE2 and NEON.
set(unused_targets HWY_SSSE3 HWY_SSE4 HWY_AVX3_DL HWY_AVX3_ZEN4 HWY_AVX3_SPR HWY_AVX10_2
    HWY_ALL_SVE HWY_NEON_BF16 HWY_RVV)
list(JOIN unused_targets "|" unused_targets)
add_library(cairn_highway INTERFACE)
target_link_libraries(cairn_highway INTERFACE hwy::hwy)
target_compile_definitions(cairn_highway INTERFACE "HWY_DISABLED_TARGETS=(${unused_targets})")
