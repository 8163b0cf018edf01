/* The running daemon. */
#ifndef SLMD_SERVE_H
#define SLMD_SERVE_H

#include "daemon/translator.h"

/* Loads the opened engine and serves until SIGTERM or SIGINT, or until something fails. start_ms is when the
 * program began. No other thread may exist yet. */
int serve(const struct config *config, const struct bounds *bounds, struct translator *translator,
          double start_ms, struct error *err);

#endif
