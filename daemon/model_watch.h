/* Noticing that the mapped model file was written to. Renaming another file into its place is harmless, but
 * copying one over it would change the weights under the engine, or take them away. */
#ifndef SLMD_MODEL_WATCH_H
#define SLMD_MODEL_WATCH_H

#include <sys/stat.h>

#include "base/error.h"

struct model_watch {
    int fd;
    struct stat status;
};

int model_watch_open(struct model_watch *watch, const char *path, struct error *err);
void model_watch_close(struct model_watch *watch);
int model_watch_check(const struct model_watch *watch, struct error *err);
/* Makes SIGBUS, which touching a lost page raises, end the program with a log line and status 1. */
void model_watch_catch_faults(void);

#endif
