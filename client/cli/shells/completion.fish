# Completion of cairn for fish: cairn completion fish > ~/.config/fish/completions/cairn.fish
function __cairn_complete
    set -l typed (commandline -ct | string unescape)
    set -l found (cairn complete (commandline -opc)[2..] "$typed" 2>/dev/null)
    if set -q found[1]
        printf '%s\n' $found
    else
        __fish_complete_path "$typed"
    end
end
complete -c cairn -f -a '(__cairn_complete)'
