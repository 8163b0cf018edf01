/* Limits on a YAML text that must hold before it becomes a tree. */
#ifndef SLMD_CONFIG_SHAPE_H
#define SLMD_CONFIG_SHAPE_H

#include <stddef.h>

#include "base/error.h"

#define CONFIG_MAX_DEPTH 64

/* A syntax error is left for the loader to describe. */
int config_check_shape(const char *file, const char *text, size_t n_bytes, struct error *err);

#endif
