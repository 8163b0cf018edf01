# Reads the log of one cmocka program, given its name, exit status and seconds. Prints one line, and writes
# "passed failed skipped" to the file that `summary` names, followed by the details. A crash counts as a failure.
/\[ RUN      \] / { test = $NF; output = ""; next }
test && /\[       OK \] / { passed++; test = output = ""; next }
test && /\[  SKIPPED \] / {
    if (no_skips) failed++; else skipped++
    notes = notes "  SKIPPED " test "\n" output; test = output = ""; next
}
test && /\[  FAILED  \] / { failed++; notes = notes "  FAILED " test "\n" output; test = output = ""; next }
{ output = output "    " $0 "\n" }
END {
    if (status == 124) fault = "ran out of time"
    else if (test || status > 128 || (status && !failed)) fault = "ended with status " status
    else if (passed + failed + skipped == 0) fault = "ran no test"
    if (fault) { failed++; notes = notes "  FAILED: the program " fault (test ? " in " test : "") "\n" output }
    printf "%-4s %s (%d tests, %d s)\n", failed ? "FAIL" : "ok", program, passed + failed + skipped, seconds
    printf "%d %d %d\n%s", passed, failed, skipped, notes ? program "\n" notes : "" > summary
}
