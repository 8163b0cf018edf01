/* The shortest way to a valid end, from the start of a value or from anywhere inside it. */
#ifndef SLM_SCHEMA_SHORTEST_H
#define SLM_SCHEMA_SHORTEST_H

#include "schema/matcher.h"

struct shortest_text {
    char *bytes; /* NULL: only count */
    size_t capacity, n_bytes;
};

/* Sets every node's min_bytes. */
void shortest_measure(struct schema *schema);
/* Drops each union's impossible alternatives, and puts its shortest first. */
void shortest_sort(struct schema *schema);

/* These append, and return false if the text or the depth would exceed its limit. */
bool shortest_append(struct shortest_text *text, struct slice more);
bool shortest_write(const struct schema *schema, struct shortest_text *text);
bool shortest_close(const struct matcher *matcher, struct shortest_text *text);

#endif
