# shellcheck shell=bash disable=SC2154
# `./dev test sanitize`: the server's, worker's and kernels' tests under sanitizers, each set in a
# build folder of its own. Sourced by tests.sh.

# Usage: run_sanitized FOLDER_NAME SANITIZERS RUNTIME
run_sanitized() (
  local folder=$build/$1 reports=$build/$1/reports program
  local unit_tests=(core_test report_test files_test kernels_test) plain=(cairn-task cairn-torch) sanitized=(cairn)
  local seeds=0
  # The simulation and the supervisor have one thread, and that sanitizer would turn vfork into fork.
  if [[ $1 == thread ]]; then
    plain+=(cairn-supervisor)
  else
    sanitized+=(cairn-supervisor simulation_test) seeds=30
  fi
  cmake --preset default -B "$folder" --log-level=WARNING -DCAIRN_SANITIZE="$2" -DCAIRN_CUDA=OFF >/dev/null
  cmake --build "$folder" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" \
    --target "${sanitized[@]}" cairn_ops cairn_vector_width cairn_emulated_ops "${unit_tests[@]}"
  ln -sf "${plain[@]/#/$build/bin/}" "$folder/bin/"

  # A process that is meant to fail or to be killed would hide its report, so all go to files.
  rm -rf "$reports" && mkdir "$reports"
  export ASAN_OPTIONS=log_path=$reports/address:detect_leaks=0:allocator_may_return_null=1
  export UBSAN_OPTIONS=log_path=$reports/undefined:print_stacktrace=1
  export TSAN_OPTIONS=log_path=$reports/thread:ignore_noninstrumented_modules=1:allocator_may_return_null=1
  TSAN_OPTIONS+=:suppressions=$root/tests/thread-sanitizer.txt:exitcode=0:atexit_sleep_ms=0
  export PATH=$folder/bin:$PATH PYTHONPATH=$folder/python
  local status=0
  for program in "${unit_tests[@]}"; do "$folder/tests/bin/$program" --gtest_brief=1 || status=1; done
  ((seeds == 0)) || CAIRN_SIM_RUNS=$seeds "$folder/tests/bin/simulation_test" --gtest_brief=1 || status=1
  # These measure memory, of which a sanitizer takes its own, and use up the descriptors that it needs.
  python -m pytest tests/e2e/server/test_{faults,dashboard_access}.py \
    tests/e2e/jobs/test_{job_protocol,resources}.py tests/e2e/cli/test_{steering,tables}.py \
    -k "not floods_and_raw_bytes and not short_of_descriptors" || status=1
  # The sanitizers cannot follow the emulator as it switches stacks.
  LD_PRELOAD="$CONDA_PREFIX/lib/$3 $CONDA_PREFIX/lib/libstdc++.so.6" python -m pytest \
    tests/e2e/native_ops/test_{vectors,ctc,lstm,lstm_2d,automata,edit_distance,block_sparse,chunks,bad_input}.py \
    -k "not emulated and not memory" || status=1
  if compgen -G "$reports/*" >/dev/null; then
    head -n 60 "$reports"/*
    die "the sanitizers have reported; see $reports"
  fi
  return $status
)

run_sanitizers() {
  run_sanitized address address,undefined libasan.so
  run_sanitized thread thread libtsan.so
}
