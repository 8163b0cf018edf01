/* Opening the configured model, for the daemon and for whatever must behave as it does. */
#ifndef SLMD_REQUEST_SETUP_H
#define SLMD_REQUEST_SETUP_H

#include "daemon/core/model_watch.h"
#include "daemon/core/sizing.h"

/* The error has its file, line and key. */
int setup_open_engine(struct engine **engine, const struct config *config, const struct bounds *bounds,
                      struct error *err);
/* The same, with the model at another path. */
int setup_open_file(struct engine **engine, const char *path, const struct config *config,
                    const struct bounds *bounds, struct error *err);
/* model_watch_open for the configured model; the error has its file, line and key. */
int setup_watch_model(struct model_watch *watch, const struct config *config, struct error *err);
/* Whether the cgroup's limit is below the configured one, and so takes its place. */
bool setup_limit_is_overruled(const struct config *config);
/* Whether an engine opened for `before` is what `now` would open from the same file and bounds. */
bool setup_keeps_engine(const struct engine *engine, const struct config *before, const struct config *now);

#endif
