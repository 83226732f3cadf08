# Completion of cairn for zsh. In ~/.zshrc, after compinit: eval "$(cairn completion zsh)"
_cairn() {
  local -a found=(${(f)"$(cairn complete "${(@Q)words[2,CURRENT-1]}" "${(Q)PREFIX}" 2>/dev/null)"})
  (( $#found )) || { _files; return }
  compadd -S '' -- ${(M)found:#*[.\[]}
  compadd -- ${found:#*[.\[]}
  return 0
}
compdef _cairn cairn
