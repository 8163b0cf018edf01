/* The compiler's state. compile.c resolves $ref and anyOf; shapes.c makes nodes of what is left. */
#ifndef SLM_SCHEMA_COMPILER_H
#define SLM_SCHEMA_COMPILER_H

#include "schema/keywords.h"

#define MAX_PARTS 8
/* A step is the work of checking one short part. So many items or bytes take about as long to go through. */
#define ITEMS_PER_STEP 32
#define BYTES_PER_STEP 256

/* Schemas that one value must all satisfy: a $ref or an anyOf holds together with the keywords beside it.
 * With none, any value will do. */
struct demands {
    const json_t *parts[MAX_PARTS];
    const json_t *document; /* where a $ref starts */
    uint8_t n_parts;
    uint8_t settled; /* a bit for each part whose anyOf has been decided */
    bool is_impossible;
};

struct compiler {
    struct schema *schema;
    const json_t *root;
    const json_t *const *documents;
    size_t n_documents;
    struct error *err;
    size_t n_steps;
    struct demands demands[SCHEMA_MAX_NODES]; /* of the nodes that are unions */

    /* Of the union that is being filled. */
    uint16_t alternatives[SCHEMA_MAX_ALTERNATIVES];
    struct schema_link literals[SCHEMA_MAX_LITERALS];
    size_t n_alternatives, n_literals;
    bool is_scored;
};

/* Each returns -1 after setting the error, with its place. */

int compiler_fail(struct compiler *compiler, const json_t *part, const char *fmt, ...)
    __attribute__((format(printf, 3, 4)));
/* Counts work, and fails once there has been too much. */
int compiler_spend(struct compiler *compiler, size_t n_steps);
/* Adds a part and what it refers to. NULL adds nothing. */
int compiler_demand(struct compiler *compiler, struct demands *demands, const json_t *part);
/* The union for these demands, which is filled later if it is new. */
int compiler_find_union(struct compiler *compiler, const struct demands *demands);
int compiler_add_alternative(struct compiler *compiler, const struct schema_node *node);
int compiler_add_link(struct compiler *compiler, struct schema_link link);
/* Sets the link's text. */
int compiler_add_text(struct compiler *compiler, struct slice text, struct schema_link *link);

/* Adds the alternatives and literals of demands in which no anyOf is left to decide. */
int shapes_add(struct compiler *compiler, const struct demands *demands);

#endif
