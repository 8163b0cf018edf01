/* The telemetry as a Prometheus text file, for node_exporter's textfile collector. */
#ifndef SLMD_FRONT_TEXTFILE_H
#define SLMD_FRONT_TEXTFILE_H

#include "daemon/core/core.h"

/* Zero it. What the file has. */
struct textfile {
    double written_ms;
    enum phase phase;
    bool is_connected, has_trouble;
};

/* Writes telemetry.textfile if that is due, and returns when it is next. A failure becomes trouble. */
double textfile_update(struct textfile *textfile, struct core *core, const struct state *state,
                       bool is_connected);

#endif
