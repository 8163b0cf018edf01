#!/usr/bin/env bash
# Runs cmocka programs side by side, and ends with what failed, what was skipped, and the totals.
# Usage: run-tests.sh PROGRAM...    Each program's whole output stays in PROGRAM.log.
# TEST_TIMEOUT is one program's time limit in seconds. TEST_JOBS is the number that run at once: three for each
# core, since many mostly wait. With TEST_NO_SKIPS set, a skipped test counts as failed.
set -euo pipefail

run_one() {
    local program=$1 status=0 state
    state=$(mktemp -d)
    SECONDS=0
    # In the foreground, so that Ctrl-C reaches it.
    env -u CMOCKA_MESSAGE_OUTPUT XDG_STATE_HOME="$state" timeout --foreground --kill-after 10 "${TEST_TIMEOUT:-600}" "$program" \
        </dev/null >"$program.log" 2>&1 || status=$?
    rm -rf "$state"
    LC_ALL=C awk -v program="$program" -v status="$status" -v seconds="$SECONDS" -v summary="$program.summary" \
        -v no_skips="${TEST_NO_SKIPS:-}" -f "$scripts/test-summary.awk" "$program.log"
}

scripts=$(dirname "$0")
export scripts
export LSAN_OPTIONS="suppressions='$PWD/tests/support/leaks.supp':print_suppressions=0:malloc_context_size=4"
export -f run_one
rm -f "${@/%/.summary}"
# shellcheck disable=SC2016
printf '%s\0' "$@" | xargs -0 -n 1 -P "${TEST_JOBS:-$((3 * $(nproc)))}" bash -c 'run_one "$1"' run_one

awk 'FNR == 1 { passed += $1; failed += $2; skipped += $3; next }
     { print }
     END { printf "%d passed, %d failed%s\n", passed, failed, skipped ? ", " skipped " skipped" : ""; exit failed > 0 }' \
    "${@/%/.summary}"
