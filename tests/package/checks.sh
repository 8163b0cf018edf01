# shellcheck shell=bash
# What the tests of the package share. A script that sources this ends at its first failure.
set -euo pipefail

fail() {
    printf 'FAILED: %s\n' "$*" >&2
    exit 1
}

passed() {
    printf 'ok: %s\n' "$*"
}

# Usage: expect_equal ACTUAL EXPECTED
expect_equal() {
    [ "$1" = "$2" ] || fail "line ${BASH_LINENO[0]}: expected '$2', not '$1'"
}

# Usage: expect_in TEXT PART
expect_in() {
    [[ $1 == *"$2"* ]] || fail "line ${BASH_LINENO[0]}: expected '$2' in: $1"
}

# Repeats a command until it succeeds.
await() {
    local deadline=$((SECONDS + 180))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || fail "line ${BASH_LINENO[0]}: waited in vain for: $*"
        sleep 0.3
    done
}

# Prints the names of the packages that a .deb file depends on.
dependencies() {
    dpkg-deb --field "$1" Depends | tr , '\n' | awk '{ print $1 }' | sort
}
