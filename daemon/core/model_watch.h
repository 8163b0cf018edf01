/* Noticing that the mapped model file was written to. Renaming another file into its place is harmless, but
 * copying one over it would change the weights under the engine, or take them away. */
#ifndef SLMD_CORE_MODEL_WATCH_H
#define SLMD_CORE_MODEL_WATCH_H

#include <stdbool.h>
#include <sys/stat.h>

#include "base/error.h"

/* Closed when zeroed. */
struct model_watch {
    char path[32]; /* opens this very file, whatever has become of its name */
    int fd, notify_fd;
    struct stat status;
};

/* Refuses a file that is still being written. Call model_watch_close whatever the outcome. */
int model_watch_open(struct model_watch *watch, const char *path, struct error *err);
void model_watch_close(struct model_watch *watch);
/* Whatever was computed from the file before this passes, was computed from the file as it was opened. */
int model_watch_check(const struct model_watch *watch, struct error *err);
bool model_watch_is_at(const struct model_watch *watch, const char *path);
/* Both, after the path has been opened once more. */
int model_watch_confirm(const struct model_watch *watch, const char *path, struct error *err);
/* Touching a lost page raises SIGBUS. From now on it reads as zeros instead, and fails every later check. */
void model_watch_catch_faults(void);

#endif
