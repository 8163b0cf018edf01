/* The running daemon. */
#ifndef SLMD_LOOP_H
#define SLMD_LOOP_H

#include "daemon/core/stage.h"

/* Keeps a SIGHUP for serve, where it would otherwise end a daemon that is starting. */
void serve_hold_reloads(void);
/* Loads the opened engine and serves until SIGTERM or SIGINT, or until something fails. start_ms is when the
 * program began. No other thread may exist yet. */
int serve(struct stage *stage, double start_ms, struct error *err);

#endif
