# shellcheck shell=bash
# Sourced ahead of a `run` string of several steps, so that any step that fails ends the job.
# errexit and pipefail see most failures. For the others, worker/agent/launch/shell_script.cc puts calls of
# the functions below into the script.
set -o errexit -o errtrace -o pipefail
shopt -s inherit_errexit

cairn_is_substitution=
cairn_has_killed=
cairn_background=() # By process: the shell that started it, or "killed".

cairn_failed() {
  local text="line $2 of run failed with exit status $1"
  # 141 is a writer whose reader has had enough, which the shell above judges.
  [[ $- == *e* ]] && (($1 != 141 || BASHPID == $$)) || return 0
  (($# < 4)) || text+="; the stages of its pipeline gave ${*:3}"
  # That the last command failed is no news.
  if (($# > 3)) || [[ $BASH_EXECUTION_STRING != *"$BASH_COMMAND"*([[:space:]])cairn_exit* ]]; then
    echo "cairn: $text" >&2
  fi
  # The shell above does not look at the status of `echo "$(false)"`, so it is ended from here.
  [[ $cairn_is_substitution ]] || return 0
  printf '\n{"event": "error", "message": "%s, inside a substitution", "fatal": true}\n' \
    "$text" >>"$CAIRN_EVENTS"
  builtin kill -s VTALRM $$ 2>/dev/null
}
cairn_watch() { trap 'cairn_failed "$?" "$LINENO" "${PIPESTATUS[@]}"' ERR; }
cairn_watch

# At the start of $(...) and the like. It leaves $? as it is.
cairn_substitution() {
  local status=$?
  # The script may have set a trap of its own. Another shell, below, has none of ours.
  [[ ${cairn_is_substitution+set} ]] && cairn_is_substitution=yes && cairn_watch
  return $status
}

# After `a && b`, since errexit passes over a failure of `a`.
cairn_check() { return $?; }

# After `&`.
cairn_started() { cairn_background[$!]=$BASHPID; }

# Gives the status of the first that failed among those that have ended, or with "all" among all. A
# process that the script itself has killed has not failed.
cairn_collect() {
  local process status first=0
  for process in "${!cairn_background[@]}"; do
    [[ ${cairn_background[process]} == "$BASHPID" ]] || continue
    [[ $1 == all ]] || ! builtin kill -0 "$process" 2>/dev/null || continue
    status=0
    builtin wait "$process" 2>/dev/null || status=$?
    # A trap has interrupted the wait.
    ! builtin kill -0 "$process" 2>/dev/null || return $status
    unset "cairn_background[process]"
    [[ $cairn_has_killed ]] && ((status > 128)) && continue
    ((status == 0 || first != 0)) && continue
    echo "cairn: a step that ran in the background failed with exit status $status" >&2
    first=$status
  done
  return $first
}

# A plain `wait` would succeed whatever became of those it waited for.
wait() {
  local word status=0
  if (($# == 0)); then
    cairn_collect all || return
    builtin wait || return
    return 0
  fi
  if [[ $1 == -* ]]; then
    builtin wait "$@" || status=$?
    # It has told the script of a failure, but not whose.
    ((status == 0)) || cairn_background=()
    return $status
  fi
  # The shell's own gives only the status of the last.
  for word; do
    if [[ -z $word || $word == *[!0-9]* ]]; then
      builtin wait "$word" || status=$?
    elif [[ ${cairn_background[word]-} == killed ]]; then
      builtin wait "$word" || true
    else
      builtin wait "$word" || status=$?
      unset "cairn_background[word]"
    fi
  done
  return $status
}

kill() {
  local word
  if [[ ${1-} != -0 ]]; then
    cairn_has_killed=yes
    for word; do [[ $word == *[!0-9]* || -z $word ]] || cairn_background[word]=killed; done
  fi
  builtin kill "$@" || return
}
pkill() { cairn_has_killed=yes && command pkill "$@" || return; }
killall() { cairn_has_killed=yes && command killall "$@" || return; }

# In place of `exit`, and after the last line.
cairn_exit() {
  local status=${1-$?}
  [[ $status != 0 || ! ${cairn_is_substitution+set} ]] || cairn_collect ended || status=$?
  exit "$status"
}

# The script's own functions call these, also in another shell.
if [[ $BASH_EXECUTION_STRING == *"export -f"* ]]; then
  export -f cairn_substitution cairn_check cairn_started cairn_exit
fi
