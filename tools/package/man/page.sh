#!/usr/bin/env bash
# Prints a man page. Its outline is NAME.md, where a line such as "@help slmd" stands for text that is kept
# elsewhere: in a program's --help, or in the manual.
# Usage, from the repository's root: page.sh NAME.SECTION DIRECTORY_OF_PROGRAMS
set -euo pipefail

page=$1 programs=$2
here=$(dirname "$0")

# Usage: help_text PROGRAM [COMMAND]
help_text() {
    "$programs/$1" "${@:2}" --help | awk -v command="${2:-}" -f "$here/help.awk"
}

commands() {
    local command
    for command in $("$programs/slmctl" --help | awk '/^  [a-z]/ { print $1 }'); do
        help_text slmctl "$command"
    done
}

expand() {
    local line
    while IFS= read -r line; do
        case $line in
        '@help '*) help_text "${line#* }" ;;
        '@commands') commands ;;
        '@manual '*) tail -n +2 "docs/${line#* }" ;;
        *) printf '%s\n' "$line" ;;
        esac
    done
}

# Tables are too wide for a terminal, so each row becomes a definition, and a middle column is a key's default.
# Headings move up a level, since the page's title is no heading here.
reshape() {
    sed -E -e '/^\|/ { N; /\n\|-/d; P; D; }' |
        sed -E -e 's/^## (.*)/# \U\1/; s/^### /## /' \
            -e 's/^\| ([^|]+) \| ([^|]+) \| ([^|]+) \|$/\1\n: \3 (default: \2)\n/' \
            -e 's/^\| ([^|]+) \|( \|)? ([^|]+) \|$/\1\n: \3\n/'
}

name=${page%.*}
version=$("$programs/slmd" --version)
printf '.nr HY 0\n.TH %s %s "" "%s"\n.nh\n.ad l\n.ftr C B\n' "${name^^}" "${page##*.}" "$version"
expand <"$here/$page.md" | reshape | lowdown -Tman --out-no-smarty --parse-no-metadata --parse-no-autolink
