/* The shortest value of a schema. It shows what can be satisfied, and how many tokens an answer needs at
 * least; it is never written into an answer. */
#ifndef SLM_SCHEMA_SHORTEST_H
#define SLM_SCHEMA_SHORTEST_H

#include "schema/schema.h"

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

#endif
