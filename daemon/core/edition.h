/* One reading of the configuration. A request is answered under the edition that accepted it, so an earlier
 * one lives on beside the newest until its requests have ended. */
#ifndef SLMD_CORE_EDITION_H
#define SLMD_CORE_EDITION_H

#include "daemon/request/build.h"

struct edition {
    struct config config;
    struct translator translator; /* zeroed while the edition has no engine, or no more use for one */
    struct edition *older;
};

/* `running` is as for config_reload. */
int edition_load(struct edition **out, const char *path, const struct config *running, struct error *err);
/* Frees the older ones too. */
void edition_free(struct edition *edition);
/* The one among this and the older ones that has these settings. */
struct edition *edition_find(struct edition *edition, const struct config *settings);

#endif
