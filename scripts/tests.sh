#!/usr/bin/env bash
# Runs suites of tests, several at a time. `./dev test` calls it, in the build environment and once
# all is built.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
build=$root/build
results=$build/test-results # .ci/run looks through these for skipped tests.
# shellcheck source=scripts/environment.sh
source "$root/scripts/environment.sh"
# shellcheck source=scripts/sanitize.sh
source "$root/scripts/sanitize.sh"
cd "$root"

# Begun last, these would run alone at the end.
longest=(interop e2e/training e2e/models e2e/export install e2e/recognition e2e/slurm)
# Each suite may hold a few gigabytes.
most_at_once=4

run_suite() {
  local report=$results/${1//\//-}.xml
  case $1 in
    unit | sim) ctest --preset default --label-regex "^$1\$" --parallel "$(nproc)" --output-junit "$report" ;;
    e2e/* | versions) python -m pytest "tests/$1" --junit-xml="$report" ;;
    interop) "$(peers_python)" -m pytest tests/interop --junit-xml="$report" ;;
    manual) ./dev docs && "$(peers_python)" -m pytest tests/manual --junit-xml="$report" ;;
    install)
      CAIRN_PEERS_PYTHON=$(peers_python) python -m pytest tests/package -k direct --junit-xml="$report"
      ;;
    package) python -m pytest tests/package -k 'not direct' --junit-xml="$report" ;;
    sanitize) run_sanitizers ;;
  esac
}

# Shows a suite's output in one piece, once it has ended.
run_quietly() {
  local log=$results/${1//\//-}.log verdict=passed
  scripts/tests.sh --one "$1" >"$log" 2>&1 || verdict=FAILED
  {
    flock 9
    cat "$log"
    echo "== $1 $verdict in $SECONDS s" | tee -a "$results/verdicts"
  } 9<"$results"
}

# Prints the named suites, with each folder of e2e as one of its own.
expand_suites() {
  local suite
  for suite in "${@%/}"; do
    case $suite in
      e2e) printf '%s\n' tests/e2e/*/test_*.py | cut -d/ -f2,3 ;;
      unit | sim | interop | manual | install | package | sanitize | versions) echo "$suite" ;;
      *)
        [[ $suite =~ ^e2e/[a-z_]+$ && -d tests/$suite ]] || die "there is no test suite '$suite'; see ./dev help" 2
        echo "$suite"
        ;;
    esac
  done | sort -u
}

run_all() {
  local named suites at_once
  (($#)) || set -- unit sim e2e interop manual install
  named=$(expand_suites "$@")
  mapfile -t suites < <(
    printf '%s\n' "${longest[@]}" | grep -Fx "$named" || true
    grep -Fxv "$(printf '%s\n' "${longest[@]}")" <<<"$named" || true
  )
  rm -rf "$results" && mkdir "$results"
  ((${#suites[@]} > 1)) || exec scripts/tests.sh --one "${suites[0]}"

  # A suite keeps about one core busy. Unlike `&`, xargs leaves them where Ctrl-C reaches them.
  at_once=$(($(nproc) < most_at_once ? $(nproc) : most_at_once))
  echo "Running ${#suites[@]} suites, $at_once at a time. Their logs grow in $results."
  printf '%s\n' "${suites[@]}" | xargs --max-procs="$at_once" --max-args=1 scripts/tests.sh --quietly
  echo && cat "$results/verdicts"
  ! grep -q FAILED "$results/verdicts"
}

# Each suite has a process of its own, since `set -e` does not hold in a function whose status is
# tested.
case ${1:-} in
  --one) run_suite "$2" ;;
  --quietly) run_quietly "$2" ;;
  *) run_all "$@" ;;
esac
