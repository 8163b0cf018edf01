/* The JSON Pointer of the place that the start of a JSON text has reached. */
#ifndef SLM_SCHEMA_POINTER_H
#define SLM_SCHEMA_POINTER_H

#include "schema/shortest.h"

/* Starts zeroed, but for the buffer of `text`. That is not terminated, and whole only within its capacity. */
struct pointer {
    struct shortest_text text;
    struct {
        size_t start, index;
        bool is_array;
    } levels[SCHEMA_MAX_DEPTH];
    size_t depth;
    bool expects_key, in_string;
    char escape[6]; /* from its backslash on */
    size_t n_escape_bytes;
};

/* The text is as the matcher allows it. */
void pointer_follow(struct pointer *pointer, struct slice text);

#endif
