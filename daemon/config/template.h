/* The templates of prompts and topics: text with {payload}, {payload.field}, {topic}, {node} and {1} to {9}.
 */
#ifndef SLMD_CONFIG_TEMPLATE_H
#define SLMD_CONFIG_TEMPLATE_H

#include <jansson.h>

#include "base/error.h"
#include "daemon/mqtt/topic.h"

/* What a template refers to. */
struct template_needs {
    bool payload; /* whole or in part */
    bool fields, topic;
    size_t n_wildcards; /* the highest number */
};

struct template_values {
    const char *node, *topic;
    struct captures captures;
    struct slice payload;
    const json_t *tree; /* the payload's; NULL: a field stands for the whole payload */
    bool payload_only;  /* leave all else out, and follow each part of the payload with a line end */
};

/* Checks the syntax. The error continues the key's name. */
int template_check(const char *template, struct template_needs *needs, struct error *err);
/* Takes a checked template and all the values that it needs; what they hold is never read as a template.
 * Writes as snprintf does, and sets *n_bytes to the whole length. Fails if the payload lacks a field. */
int template_fill(const char *template, const struct template_values *values, char *text, size_t capacity,
                  size_t *n_bytes, struct error *err);

#endif
