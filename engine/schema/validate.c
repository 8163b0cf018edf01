/* Checks a parsed value against a compiled schema, for what was written without the constraint. */
#include <float.h>

#include "schema/lexer.h"

#define MAX_STEPS 1000000 /* alternatives inside alternatives multiply the work */

struct validator {
    const struct schema *schema;
    struct error *err;
    size_t n_steps;
};

/* A copy in which 2.0 is 2, at any depth; NULL without memory. */
static json_t *with_integers(const json_t *value)
{
    int64_t integer;
    if (number_is_integer(value, &integer))
        return json_integer(integer);
    json_t *copy = json_copy((json_t *)value), *member;
    const char *key;
    for (size_t i = 0; i < json_array_size(copy); i++)
        json_array_set_new(copy, i, with_integers(json_array_get(value, i)));
    json_object_foreach ((json_t *)value, key, member)
        json_object_set_new(copy, key, with_integers(member));
    return copy;
}

static size_t dump_shortest(const json_t *value, char *out)
{
    /* 17 digits always give the number back, but make 0.1 into 0.10000000000000001. */
    for (int n_digits = DBL_DIG;; n_digits++) {
        size_t flags = JSON_ENCODE_ANY | JSON_SORT_KEYS | JSON_REAL_PRECISION(n_digits);
        size_t n_bytes = json_dumpb(value, out, SCHEMA_MAX_LITERAL_BYTES, flags);
        if (n_bytes > SCHEMA_MAX_LITERAL_BYTES)
            return 0;
        if (json_is_string(value) || n_digits == DBL_DECIMAL_DIG)
            return n_bytes;
        json_t *parsed = json_loadb(out, n_bytes, JSON_DECODE_ANY, NULL);
        bool is_exact = json_equal(parsed, value);
        json_decref(parsed);
        if (is_exact)
            return n_bytes;
    }
}

size_t schema_format_literal(const json_t *value, char *out)
{
    /* What is far too long is not even copied. */
    if (json_dumpb(value, NULL, 0, JSON_ENCODE_ANY) > 2 * SCHEMA_MAX_LITERAL_BYTES)
        return 0;
    json_t *copy = with_integers(value);
    size_t n_bytes = copy ? dump_shortest(copy, out) : 0;
    json_decref(copy);
    return n_bytes;
}

size_t schema_format_key(const char *key, char *out)
{
    json_t *string = json_string(key);
    size_t n_bytes = string ? schema_format_literal(string, out) : 0;
    json_decref(string);
    if (n_bytes == 0 || n_bytes + 2 > SCHEMA_MAX_LITERAL_BYTES)
        return 0;
    out[n_bytes++] = ':';
    out[n_bytes++] = ' ';
    return n_bytes;
}

bool schema_node_accepts(const struct schema_node *node, const json_t *value)
{
    int64_t integer;
    if (node->kind == NODE_INTEGER)
        return number_is_integer(value, &integer) && integer >= node->integer.min &&
               integer <= node->integer.max;
    if (node->kind == NODE_DECIMAL)
        return json_is_real(value) && json_real_value(value) >= node->decimal.min &&
               json_real_value(value) <= node->decimal.max;
    size_t n_characters = 0;
    for (size_t i = 0; i < json_string_length(value); i++)
        n_characters += (json_string_value(value)[i] & 0xc0) != 0x80;
    return json_is_string(value) && n_characters >= node->count.min && n_characters <= node->count.max;
}

/* The edge that holds this literal, or else this key; or NULL. */
static const struct schema_edge *find_edge(const struct schema *schema, const struct schema_node *node,
                                           const json_t *literal, const char *key)
{
    char text[SCHEMA_MAX_LITERAL_BYTES];
    struct slice wanted = { text,
                            literal ? schema_format_literal(literal, text) : schema_format_key(key, text) };
    const struct schema_edge *edges = schema_edges(schema, node);
    for (size_t i = 0; i < node->n_edges; i++)
        if (slice_equals(schema_text(schema, &edges[i]), wanted))
            return &edges[i];
    return NULL;
}

static int check_union(struct validator *validator, size_t index, const json_t *value, int depth);

static int check_array(struct validator *validator, const struct schema_node *node, const json_t *value,
                       int depth)
{
    size_t n_items = json_array_size(value);
    if (n_items < node->count.min || n_items > node->count.max)
        return error_set(validator->err, ERR_INVALID, "the array has too %s items",
                         n_items < node->count.min ? "few" : "many");
    for (size_t i = 0; i < n_items; i++)
        if (check_union(validator, node->child, json_array_get(value, i), depth + 1) < 0)
            return error_prefix(validator->err, "item %zu", i);
    return 0;
}

static int check_required(struct validator *validator, const struct schema_node *node, const uint8_t *present)
{
    const struct schema_edge *edges = schema_edges(validator->schema, node);
    for (size_t i = 0; i < node->n_edges; i++)
        if (edges[i].is_required && !(present[i / 8] >> i % 8 & 1))
            return error_set(validator->err, ERR_INVALID, "%.*sis missing", edges[i].n_bytes,
                             schema_text(validator->schema, &edges[i]).text);
    return 0;
}

static int check_object(struct validator *validator, const struct schema_node *node, const json_t *value,
                        int depth)
{
    uint8_t present[SCHEMA_MAX_EDGES / 8] = { 0 }; /* a bit per property */
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)value, key, member) {
        const struct schema_edge *edge = find_edge(validator->schema, node, NULL, key);
        if (check_union(validator, edge ? edge->node : node->child, member, depth + 1) < 0)
            return error_prefix(validator->err, "\"%s\"", key);
        size_t index = edge ? edge - schema_edges(validator->schema, node) : 0;
        present[index / 8] |= (edge != NULL) << index % 8;
    }
    return check_required(validator, node, present);
}

static bool has_type(const struct schema_node *node, const json_t *value)
{
    int64_t integer;
    if (node->kind == NODE_INTEGER || node->kind == NODE_DECIMAL)
        return node->kind == NODE_INTEGER ? number_is_integer(value, &integer) : json_is_real(value);
    if (node->kind == NODE_ARRAY || node->kind == NODE_OBJECT)
        return node->kind == NODE_ARRAY ? json_is_array(value) : json_is_object(value);
    return node->kind == NODE_LITERALS || json_is_string(value);
}

static int check_alternative(struct validator *validator, const struct schema_node *node, const json_t *value,
                             int depth)
{
    if (node->kind == NODE_ARRAY)
        return check_array(validator, node, value, depth);
    if (node->kind == NODE_OBJECT)
        return check_object(validator, node, value, depth);
    if (node->kind == NODE_LITERALS ? find_edge(validator->schema, node, value, NULL) != NULL
                                    : schema_node_accepts(node, value))
        return 0;
    return error_set(validator->err, ERR_INVALID, "%s",
                     node->kind == NODE_LITERALS ? "is none of the allowed values"
                     : node->kind == NODE_STRING ? "is too short or too long"
                                                 : "is out of range");
}

static int check_union(struct validator *validator, size_t index, const json_t *value, int depth)
{
    const struct schema *schema = validator->schema;
    const struct schema_node *node = &schema->nodes[index];
    if (depth > SCHEMA_MAX_DEPTH || ++validator->n_steps > MAX_STEPS)
        return error_set(validator->err, ERR_INVALID, "is nested too deeply to be checked");
    error_format(validator->err, ERR_INVALID, node->n_edges > 0 ? "has the wrong type" : "is not allowed");
    for (size_t i = 0; i < node->n_edges; i++) {
        const struct schema_node *alternative = &schema->nodes[schema_edges(schema, node)[i].node];
        if (has_type(alternative, value) && check_alternative(validator, alternative, value, depth) == 0)
            return 0;
    }
    return -1;
}

int schema_validate(const struct schema *schema, const json_t *value, struct error *err)
{
    struct validator validator = { .schema = schema, .err = err };
    return check_union(&validator, 0, value, 0);
}
