/* Servers that a test runs in the background. */
#ifndef TESTS_PROCESS_H
#define TESTS_PROCESS_H

#include <sys/types.h>

#include "tests/support/support.h"

#define PATIENCE_MS 60000 /* for any one event; it only keeps a broken test from hanging */

/* Runs one shell command with its output in the log. It is killed when this program ends, however that is. */
pid_t process_spawn(const char *command, const char *log_path);
/* Sends the signal, unless it is 0, and returns the exit status, or 128 plus the signal that ended it. */
int process_end(pid_t pid, int signal_number);
/* For polling loops: pauses briefly, or returns false once patience has run out since start_ms. */
bool process_keep_waiting(double start_ms);
/* A scratch path that no earlier call has returned. */
const char *process_new_file(const char *suffix);

#endif
