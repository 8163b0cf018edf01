#!/usr/bin/env bash
# Holds the installed man pages and completions against the installed programs: each has every command and option.
# Usage, from the repository's root: reference.sh PREFIX
# shellcheck source=tests/package/checks.sh
source tests/package/checks.sh

prefix=$1
PATH=$prefix/bin:$PATH
# shellcheck source=tools/package/completion/bash.sh
source "$prefix/share/bash-completion/completions/slmd"

# Any warning of the formatter is a failure.
page() {
    local warnings
    warnings=$(LC_ALL=C.UTF-8 MANWIDTH=80 man --warnings --manpath "$prefix/share/man" "$1" 2>&1 >/dev/null)
    expect_equal "$warnings" ""
    LC_ALL=C.UTF-8 MANWIDTH=400 man --manpath "$prefix/share/man" "$1"
}

# These two print what the shell offers for the last of the words.
bash_offers() {
    COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
    _slmd "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
    printf '%s\n' "${COMPREPLY[@]}" | sort
}

zsh_offers() {
    # shellcheck disable=SC2016 # zsh's own variables
    zsh -f -c 'fpath=($1); shift; autoload _slmctl
        _describe() { print -l -- ${${(P)2}%%:*} }; compadd() { shift; print -l -- $@ }
        words=("$@") CURRENT=$# service=$1 PREFIX=$@[-1]; _slmctl' zsh "$prefix"/share/zsh/*/ "$@" | sort
}

# Usage: check_options PAGE_TEXT PROGRAM [COMMAND]
check_options() {
    local text=$1 options
    shift
    options=$("$@" --help | grep -E '^ {1,8}-' | grep -oP '^[^-]*(-\w, )?\K--[\w-]+' | sort)
    expect_in "$options" --help
    expect_equal "$(bash_offers "$@" --)" "$options"
    expect_equal "$(zsh_offers "$@" --)" "$options"
    expect_equal "$(grep -oP '^ {5,7}(-\w, )?\K--[\w-]+' <<<"$text" | sort -u)" "$options"
}

commands=$(slmctl --help | sed -n '/^Commands:/,/^$/s/^ \+\([^ ]*\).*/\1/p' | sort)
expect_in "$commands" pull
expect_equal "$(bash_offers slmctl "" | grep -v '^-')" "$commands"
expect_equal "$(zsh_offers slmctl "")" "$commands"
expect_in "$(bash_offers slmctl pull qwen3)" qwen3-0.6b
expect_in "$(zsh_offers slmctl pull qwen3)" qwen3-0.6b
expect_equal "$(bash_offers slmctl pull -o "")" ""

text=$(page slmd)
check_options "$text" slmd
text=$(page slmctl)
for command in $commands; do
    check_options "$(sed -n "/^   $command\$/,/^ \{0,3\}[^ ]/p" <<<"$text")" slmctl "$command"
done

text=$(page slmd.yaml)
keys=$(sed -En '/^# tasks:/q; s/^(  )?(# )?([a-z_]+):.*/\3/p' conf/slmd.yaml | grep -vx 'seed\|think')
expect_in "$keys" broker
for key in $keys; do
    grep -qiw "$key" <<<"$text" || fail "slmd.yaml(5) lacks $key"
done
passed "man pages and completions have the options of slmd and of: ${commands//$'\n'/ }"
