/* Getting a file of the hub onto the disk: whole and verified, or not under its name at all. */
#ifndef SLMCTL_PULL_FETCH_H
#define SLMCTL_PULL_FETCH_H

#include <limits.h>

#include "hub.h"

/* Does nothing if `path` holds the file already. Unfinished, it is PATH.part, where a later call resumes. */
int fetch_file(struct hub *hub, const struct hub_file *file, const char *path, struct error *err);

/* SHA-256 for SHA256_DIGITS, git's SHA-1 for SHA1_DIGITS; `hash` has room for the digits and a NUL. */
int fetch_hash(const char *path, size_t n_digits, char *hash, struct error *err);
bool fetch_has_hash(const char *path, const char *hash);

/* Formats a path, refusing one that is too long. */
int fetch_path(char path[PATH_MAX], struct error *err, const char *fmt, ...)
    __attribute__((format(printf, 3, 4)));
/* Creates the directories that lead to `path`. */
int fetch_make_parents(const char *path, struct error *err);
/* Opens `path` and locks it against a second pull. Returns the descriptor. */
int fetch_open_locked(const char *path, int flags, struct error *err);

#endif
