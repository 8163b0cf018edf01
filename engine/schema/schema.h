/* A JSON Schema, compiled into flat tables: the rules that a value is checked against, and a graph that
 * guides the model as far as is practical. docs/schemas.md lists the keywords. */
#ifndef SLM_SCHEMA_SCHEMA_H
#define SLM_SCHEMA_SCHEMA_H

#include <jansson.h>
#include <stdalign.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "base/slice.h"

#define SCHEMA_MAX_BYTES 65536 /* of its JSON text */
#define SCHEMA_MAX_VALUES 4096 /* in that text */
#define SCHEMA_MAX_DEPTH 24    /* objects and arrays inside each other, in an answer */
#define SCHEMA_MAX_NODES 2048
#define SCHEMA_MAX_EDGES 4096
#define SCHEMA_MAX_RULES 8192
#define SCHEMA_MAX_TEXT_BYTES 63488 /* of all keys, literals and patterns */
#define SCHEMA_MAX_TABLE_BYTES (112 << 10)
#define SCHEMA_SPARE_BYTES (14 << 10)  /* after the largest tables */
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
    NODE_OBJECT,
    NODE_KEYS, /* its edges lead to the kinds of key that an object has beside those that it declares */
    NODE_KEY   /* a string, whose child is its value */
};

/* The formats whose values the model may write in its own way, to be spelt anew. */
enum respelt_format { FORMAT_DATE = 1, FORMAT_TIME = 2, FORMAT_DATE_TIME = 4, FORMAT_DURATION = 8 };

/* The schema is a graph. Every place for a value is a union, whose alternatives are of the other kinds. Node
 * 0 is the root. */
struct schema_node {
    enum node_kind kind;
    uint32_t min_bytes;           /* of its shortest value, or SCHEMA_IMPOSSIBLE */
    uint16_t first_edge, n_edges; /* alternatives, literals, properties or first items */
    uint16_t child;               /* an array's other items, or an object's NODE_KEYS */
    bool is_scored;               /* the literals come from an enum or a boolean */
    union {                       /* both ends included */
        struct {
            struct {
                uint32_t min, max;
            } count;            /* characters, items or properties */
            uint32_t automaton; /* of a string: its place among the automata plus one, or 0 */
            bool is_unique;     /* of an array whose items are all literals */
            uint8_t respelt;    /* of a string: its respelt_format, or 0 */
        };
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
    struct rule *rules; /* these five point into `tables` */
    char *text;
    struct schema_node *nodes;
    struct schema_edge *edges;
    char *automata;
    size_t n_rules, n_text_bytes, n_nodes, n_edges, n_automaton_bytes;
    alignas(uint64_t) char tables[SCHEMA_MAX_TABLE_BYTES + SCHEMA_SPARE_BYTES];
};

/* ERR_INVALID, naming the keyword and its place, the limit, or why no value could satisfy the schema. */
int schema_compile(struct schema *schema, const char *text, struct error *err);
/* The same for a parsed schema, which may be or embed the parameters of tools. Inside each of these
 * `documents`, found by its address, a $ref starts from that document, and an object has no keys but those
 * that it declares. Nothing is borrowed afterwards. */
int schema_compile_tree(struct schema *schema, const json_t *root, const json_t *const *documents,
                        size_t n_documents, struct error *err);
/* How much of the struct is in use. The rest is its owner's. */
size_t schema_bytes(const struct schema *schema);
/* From those bytes, which need not be aligned. With `to` itself, after they have been moved. */
void schema_copy(struct schema *to, const void *from);
/* Checks well-formed JSON without blanks around it. ERR_INVALID gives the JSON Pointer, the value and the
 * rule that it breaks; ERR_LIMIT means that there is no verdict. */
int schema_validate(const struct schema *schema, struct slice value, struct error *err);
/* The most heap that this takes. */
size_t schema_validate_bytes(const struct schema *schema, size_t n_value_bytes);

/* The same for a tree, with its reals in 15 digits if those give all of them back. */
int schema_validate_tree(const struct schema *schema, const json_t *value, struct error *err);
/* Writes the one spelling that an edge's text has to out[SCHEMA_MAX_LITERAL_BYTES], and returns its length,
 * or 0 if it is too long. */
size_t schema_format_literal(const json_t *value, char *out);

/* NULL for a string that may hold anything, and until the compiler has built the automata. */
static inline const struct automaton *schema_automaton(const struct schema *schema,
                                                       const struct schema_node *string)
{
    bool is_built = string->automaton && schema->n_automaton_bytes > 0;
    return is_built ? (const struct automaton *)(schema->automata + string->automaton - 1) : NULL;
}

static inline const struct schema_edge *schema_edges(const struct schema *schema,
                                                     const struct schema_node *node)
{
    return schema->edges + node->first_edge;
}

/* The union for an array's item. */
static inline size_t schema_item(const struct schema *schema, const struct schema_node *array, size_t index)
{
    return index < array->n_edges ? schema_edges(schema, array)[index].node : array->child;
}

/* The literals that are all that a union allows, or NULL. */
static inline const struct schema_node *schema_literals(const struct schema *schema, size_t index)
{
    const struct schema_node *all = &schema->nodes[index];
    const struct schema_node *only =
        all->n_edges == 1 ? &schema->nodes[schema_edges(schema, all)->node] : NULL;
    return only && only->kind == NODE_LITERALS ? only : NULL;
}

static inline struct slice schema_text(const struct schema *schema, const struct schema_edge *edge)
{
    return (struct slice){ schema->text + edge->text, edge->n_bytes };
}

#endif
