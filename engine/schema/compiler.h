/* The compiler's state. compile.c resolves $ref and anyOf; compile_types.c makes nodes of what is left. */
#ifndef SLM_SCHEMA_COMPILER_H
#define SLM_SCHEMA_COMPILER_H

#include "schema/keywords.h"

#define MAX_SUBSCHEMAS 8
/* A step is the work of checking one short subschema. So many items or bytes take about as long to go
 * through. */
#define ITEMS_PER_STEP 32
#define BYTES_PER_STEP 256

/* Schemas that one value must all satisfy: a $ref or an anyOf holds together with the keywords beside it.
 * With none, any value will do. */
struct conjunction {
    const json_t *subschemas[MAX_SUBSCHEMAS];
    const json_t *document; /* where a $ref starts */
    uint8_t n_subschemas;
    uint8_t settled; /* a bit for each subschema whose anyOf has been decided */
    bool is_impossible;
};

struct compiler {
    struct schema *schema;
    const json_t *root;
    const json_t *const *documents;
    size_t n_documents;
    struct error *err;
    size_t n_steps;
    struct conjunction conjunctions[SCHEMA_MAX_NODES]; /* of the nodes that are unions */

    /* Of the union that is being filled. */
    uint16_t alternatives[SCHEMA_MAX_ALTERNATIVES];
    struct schema_edge literals[SCHEMA_MAX_LITERALS];
    size_t n_alternatives, n_literals;
    bool is_scored;
};

/* Each returns -1 after setting the error, with its place. */

int compiler_fail(struct compiler *compiler, const json_t *subschema, const char *fmt, ...)
    __attribute__((format(printf, 3, 4)));
/* Counts work, and fails once there has been too much. */
int compiler_spend(struct compiler *compiler, size_t n_steps);
/* Adds a subschema and what it refers to. NULL adds nothing. */
int compiler_conjoin(struct compiler *compiler, struct conjunction *all, const json_t *subschema);
/* The union for this conjunction, which is filled later if it is new. */
int compiler_find_union(struct compiler *compiler, const struct conjunction *all);
int compiler_add_alternative(struct compiler *compiler, const struct schema_node *node);
int compiler_add_edge(struct compiler *compiler, struct schema_edge edge);
/* Sets the edge's text. */
int compiler_add_text(struct compiler *compiler, struct slice text, struct schema_edge *edge);

/* Adds the alternatives and literals of a conjunction in which no anyOf is left to decide. */
int compiler_add_types(struct compiler *compiler, const struct conjunction *all);

#endif
