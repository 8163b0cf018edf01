/* A JSON Schema, compiled into flat tables that hold no pointer. docs/schemas.md lists the keywords. */
#ifndef SLM_SCHEMA_SCHEMA_H
#define SLM_SCHEMA_SCHEMA_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "base/slice.h"

#define SCHEMA_MAX_BYTES 65536 /* of its JSON text */
#define SCHEMA_MAX_VALUES 4096 /* in that text */
#define SCHEMA_MAX_DEPTH 24    /* objects and arrays inside each other, in an answer */
#define SCHEMA_MAX_NODES 2048
#define SCHEMA_MAX_EDGES 4096
#define SCHEMA_MAX_TEXT_BYTES 32768    /* of all keys and literals */
#define SCHEMA_MAX_LITERAL_BYTES 2048  /* of one */
#define SCHEMA_MAX_LITERALS 1024       /* at one place */
#define SCHEMA_MAX_ALTERNATIVES 64     /* at one place; the literals count as one */
#define SCHEMA_MAX_SHORTEST_BYTES 8192 /* of the shortest answer */
/* For the memory plan: Jansson's tree of the worst text, and the compiler's tables. */
#define SCHEMA_COMPILER_BYTES (SCHEMA_MAX_VALUES * 416 + 6 * SCHEMA_MAX_BYTES)

#define SCHEMA_IMPOSSIBLE UINT32_MAX

enum node_kind {
    NODE_UNION,
    NODE_LITERALS,
    NODE_STRING,
    NODE_INTEGER,
    NODE_DECIMAL,
    NODE_ARRAY,
    NODE_OBJECT
};

/* The schema is a graph. Every place for a value is a union, whose alternatives are of the other kinds. Node
 * 0 is the root. */
struct schema_node {
    enum node_kind kind;
    uint32_t min_bytes;           /* of its shortest value, or SCHEMA_IMPOSSIBLE */
    uint16_t first_edge, n_edges; /* alternatives, literals or properties */
    uint16_t child;               /* an array's items; the value of a key that an object does not declare */
    bool is_scored;               /* the literals come from an enum or a boolean */
    union {                       /* both ends included */
        struct {
            uint32_t min, max;
        } count; /* characters or items */
        struct {
            int64_t min, max;
        } integer;
        struct {
            double min, max;
        } decimal;
    };
};

struct schema_edge {
    uint16_t text, n_bytes; /* a literal as JSON, or a key as `"key": ` */
    uint16_t node;          /* an alternative, or a property's value */
    bool is_required;
};

struct schema {
    struct schema_node nodes[SCHEMA_MAX_NODES];
    struct schema_edge edges[SCHEMA_MAX_EDGES];
    char text[SCHEMA_MAX_TEXT_BYTES];
    size_t n_nodes, n_edges, n_text_bytes;
};

/* ERR_INVALID, naming the keyword and its place, the limit, or why no value could satisfy the schema. */
int schema_compile(struct schema *schema, const char *text, struct error *err);
/* The same for a parsed schema, which may embed others: inside each of `documents`, found by its address, a
 * $ref starts from that document. Nothing is borrowed afterwards. */
int schema_compile_tree(struct schema *schema, const json_t *root, const json_t *const *documents,
                        size_t n_documents, struct error *err);
/* ERR_INVALID, saying where, unless the value is one that the constraint allows. Keys may be in any order. */
int schema_validate(const struct schema *schema, const json_t *value, struct error *err);

/* Both write the one spelling that an edge's text has to out[SCHEMA_MAX_LITERAL_BYTES], and return its
 * length, or 0 if it is too long. */
size_t schema_format_literal(const json_t *value, char *out);
size_t schema_format_key(const char *key, char *out);
/* Whether the value satisfies a node for strings, integers or decimals. */
bool schema_node_accepts(const struct schema_node *node, const json_t *value);

static inline const struct schema_edge *schema_edges(const struct schema *schema,
                                                     const struct schema_node *node)
{
    return schema->edges + node->first_edge;
}

static inline struct slice schema_text(const struct schema *schema, const struct schema_edge *edge)
{
    return (struct slice){ schema->text + edge->text, edge->n_bytes };
}

#endif
