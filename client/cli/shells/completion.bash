# shellcheck shell=bash
# Completion of cairn for bash. In ~/.bashrc: eval "$(cairn completion bash)"
_cairn() {
  local line=${COMP_LINE:0:COMP_POINT} words candidate kept
  # Bash's own words are cut at each = and :, which labels hold.
  # shellcheck disable=SC2162 # Backslashes are to be taken away.
  read -a words <<<"$line"
  [[ $line == *[^\\]' ' ]] && words+=("")
  local typed=${words[-1]}
  COMPREPLY=()
  if [[ $typed == [\'\"]* ]]; then
    words[-1]=${typed:1}
  else
    kept=${typed%"${typed##*[=:]}"}
  fi
  while IFS= read -r candidate; do
    [[ $candidate == *[.[] ]] && compopt -o nospace 2>/dev/null
    [[ $typed == [\'\"]* ]] || printf -v candidate %q "${candidate#"$kept"}"
    COMPREPLY+=("$candidate")
  done < <(cairn complete "${words[@]:1}" 2>/dev/null)
}
complete -o default -F _cairn cairn
