/* Putting paths together. One that is too long is an error, and never cut short. */
#ifndef SLMCTL_PATH_H
#define SLMCTL_PATH_H

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"

static inline __attribute__((format(printf, 3, 4))) int path_format(char path[PATH_MAX], struct error *err,
                                                                    const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    int length = vsnprintf(path, PATH_MAX, fmt, args);
    va_end(args);
    return length < PATH_MAX ? 0 : error_set(err, ERR_INVALID, "the path %.60s... is too long", path);
}

static inline int path_join(char path[PATH_MAX], const char *directory, const char *name, struct error *err)
{
    const char *slash = strrchr(directory, '/');
    return path_format(path, err, "%s%s%s", directory, slash && !slash[1] ? "" : "/", name);
}

#endif
