# shellcheck shell=bash
# Completion for slmctl and slmd. It reads their --help, and so knows whatever the installed version knows.

_slmd_words() {
    local program=$1 current=$2 previous=$3 command=() help
    if [[ $program == *slmctl ]]; then
        if ((COMP_CWORD == 1)); then
            "$program" --help | awk '/^  [a-z]/ { print $1 } END { print "--help --version" }'
            return
        fi
        command=("${COMP_WORDS[1]}")
    fi
    help=$("$program" "${command[@]}" --help) || return
    if [[ $current == -* ]]; then
        sed -n 's/^  \(-., \|    \)\(--[a-z0-9-]*\).*/\2/p' <<<"$help"
    elif [[ $previous == -* && $help =~ " $previous"(, --[a-z0-9-]+)?" "[A-Z] ]]; then
        return # an option's value: the shell offers files
    elif [[ ${command[0]:-} == pull ]]; then
        "$program" pull --list | cut -d ' ' -f 1
    fi
}

_slmd() {
    mapfile -t COMPREPLY < <(compgen -W "$(_slmd_words "$@" 2>/dev/null)" -- "$2")
}

complete -o default -F _slmd slmctl slmd
