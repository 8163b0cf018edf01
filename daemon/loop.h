/* The running daemon. */
#ifndef SLMD_LOOP_H
#define SLMD_LOOP_H

#include "daemon/core/runtime.h"

/* Loads the opened engine and serves until SIGTERM or SIGINT, or until something fails. start_ms is when the
 * program began. No other thread may exist yet. */
int loop_run(struct runtime *runtime, double start_ms, struct error *err);

#endif
