/* From a JSON Schema to tables. Each distinct conjunction becomes one union, made when it is first needed
 * and filled in turn, so a recursive schema is a cycle in the tables and no recursion here. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "schema/compiler.h"
#include "schema/shortest.h"

#define MAX_INDIRECTIONS 32 /* $ref and anyOf in a row, with no object or array between */
#define MAX_STEPS 100000    /* an anyOf beside an anyOf multiplies the work */
#define MAX_TEXT_DEPTH 128

int compiler_fail(struct compiler *compiler, const json_t *subschema, const char *fmt, ...)
{
    va_list arguments;
    va_start(arguments, fmt);
    compiler->err->code = ERR_INVALID;
    vsnprintf(compiler->err->text, sizeof compiler->err->text, fmt, arguments);
    va_end(arguments);
    return keywords_blame(compiler->root, subschema, compiler->err);
}

static int too_large(struct compiler *compiler, int limit, const char *what)
{
    return compiler_fail(compiler, NULL, "it is too large: it needs more than %d %s", limit, what);
}

static int add_node(struct compiler *compiler, const struct schema_node *node)
{
    struct schema *schema = compiler->schema;
    if (schema->n_nodes == SCHEMA_MAX_NODES)
        return too_large(compiler, SCHEMA_MAX_NODES, "nodes");
    schema->nodes[schema->n_nodes] = *node;
    return (int)schema->n_nodes++;
}

int compiler_add_edge(struct compiler *compiler, struct schema_edge edge)
{
    struct schema *schema = compiler->schema;
    if (schema->n_edges == SCHEMA_MAX_EDGES)
        return too_large(compiler, SCHEMA_MAX_EDGES, "properties, literals and alternatives");
    schema->edges[schema->n_edges++] = edge;
    return 0;
}

int compiler_add_text(struct compiler *compiler, struct slice text, struct schema_edge *edge)
{
    struct schema *schema = compiler->schema;
    if (text.n_bytes > SCHEMA_MAX_TEXT_BYTES - schema->n_text_bytes)
        return too_large(compiler, SCHEMA_MAX_TEXT_BYTES, "bytes for its keys and literals");
    edge->text = schema->n_text_bytes;
    edge->n_bytes = text.n_bytes;
    memcpy(schema->text + edge->text, text.text, text.n_bytes);
    schema->n_text_bytes += text.n_bytes;
    return 0;
}

int compiler_add_alternative(struct compiler *compiler, const struct schema_node *node)
{
    if (compiler->n_alternatives == SCHEMA_MAX_ALTERNATIVES)
        return too_large(compiler, SCHEMA_MAX_ALTERNATIVES, "alternatives for one value");
    int index = add_node(compiler, node);
    if (index < 0)
        return -1;
    compiler->alternatives[compiler->n_alternatives++] = index;
    return 0;
}

int compiler_spend(struct compiler *compiler, size_t n_steps)
{
    compiler->n_steps += n_steps;
    return compiler->n_steps > MAX_STEPS
               ? too_large(compiler, MAX_STEPS, "steps to resolve its $ref and anyOf")
               : 0;
}

static int count_step(struct compiler *compiler, const json_t *subschema, int n_indirections)
{
    size_t n_items = json_array_size(json_object_get(subschema, "anyOf")) +
                     json_array_size(json_object_get(subschema, "required"));
    size_t n_ref_bytes = json_string_length(json_object_get(subschema, "$ref"));
    if (compiler_spend(compiler, 1 + n_items / ITEMS_PER_STEP + n_ref_bytes / BYTES_PER_STEP) < 0)
        return -1;
    if (n_indirections > MAX_INDIRECTIONS)
        return compiler_fail(compiler, subschema, "$ref and anyOf go round in a circle, or more than %d deep",
                             MAX_INDIRECTIONS);
    return 0;
}

/* A subschema that only refers to another is left out, so that all references to one schema share its
 * nodes. */
static int keep_subschema(struct compiler *compiler, struct conjunction *all, const json_t *subschema)
{
    if (!(keywords_classes(subschema) & ~KEYWORD_APPLICATOR) && !json_object_get(subschema, "anyOf"))
        return 0;
    for (size_t i = 0; i < all->n_subschemas; i++)
        if (all->subschemas[i] == subschema && !(all->settled >> i & 1))
            return 0;
    if (all->n_subschemas == MAX_SUBSCHEMAS)
        return compiler_fail(compiler, subschema,
                             "$ref and anyOf go round in a circle, or combine more than %d schemas",
                             MAX_SUBSCHEMAS);
    all->subschemas[all->n_subschemas++] = subschema;
    return 0;
}

static int add_subschema(struct compiler *compiler, struct conjunction *all, const json_t *subschema,
                         int n_indirections)
{
    if (!subschema)
        return 0;
    if (count_step(compiler, subschema, n_indirections) < 0)
        return -1;
    for (size_t i = 0; i < compiler->n_documents; i++)
        if (subschema == compiler->documents[i])
            all->document = subschema;
    const char *id = json_string_value(json_object_get(subschema, "$id"));
    if (id && id[0] != '#' && subschema != all->document)
        return compiler_fail(compiler, subschema, "the keyword \"$id\" is supported at the root only");
    const json_t *target, *wrapped = json_array_get(json_object_get(subschema, "allOf"), 0);
    if (keywords_check(subschema, compiler->err) < 0 ||
        keywords_follow(subschema, all->document, &target, compiler->err) < 0)
        return keywords_blame(compiler->root, subschema, compiler->err);
    all->is_impossible |= json_is_false(subschema);
    if (keep_subschema(compiler, all, subschema) < 0 ||
        add_subschema(compiler, all, target, n_indirections + 1) < 0)
        return -1;
    return add_subschema(compiler, all, wrapped, n_indirections + 1);
}

int compiler_conjoin(struct compiler *compiler, struct conjunction *all, const json_t *subschema)
{
    return add_subschema(compiler, all, subschema, 0);
}

static bool are_same(const struct conjunction *a, const struct conjunction *b)
{
    if (a->is_impossible || b->is_impossible)
        return a->is_impossible == b->is_impossible;
    return a->n_subschemas == b->n_subschemas &&
           memcmp(a->subschemas, b->subschemas, a->n_subschemas * sizeof *a->subschemas) == 0;
}

int compiler_find_union(struct compiler *compiler, const struct conjunction *all)
{
    for (size_t i = 0; i < compiler->schema->n_nodes; i++)
        if (compiler->schema->nodes[i].kind == NODE_UNION && are_same(&compiler->conjunctions[i], all))
            return (int)i;
    int index = add_node(compiler, &(struct schema_node){ .kind = NODE_UNION });
    if (index >= 0)
        compiler->conjunctions[index] = *all;
    return index;
}

/* Decides the first open anyOf in each of its ways. */
static int add_branches(struct compiler *compiler, const struct conjunction *all, int n_indirections)
{
    if (all->is_impossible)
        return 0;
    for (size_t i = 0; i < all->n_subschemas; i++) {
        const json_t *branches = json_object_get(all->subschemas[i], "anyOf");
        if (!branches || all->settled >> i & 1)
            continue;
        for (size_t j = 0; j < json_array_size(branches); j++) {
            struct conjunction branch = *all;
            branch.settled |= 1 << i;
            if (add_subschema(compiler, &branch, json_array_get(branches, j), n_indirections) < 0 ||
                add_branches(compiler, &branch, n_indirections + 1) < 0)
                return -1;
        }
        return 0;
    }
    return compiler_add_types(compiler, all);
}

static int add_literals(struct compiler *compiler)
{
    struct schema_node node = { .kind = NODE_LITERALS,
                                .first_edge = compiler->schema->n_edges,
                                .n_edges = compiler->n_literals,
                                .is_scored = compiler->is_scored };
    for (size_t i = 0; i < compiler->n_literals; i++)
        if (compiler_add_edge(compiler, compiler->literals[i]) < 0)
            return -1;
    return compiler->n_literals > 0 ? compiler_add_alternative(compiler, &node) : 0;
}

static int fill_union(struct compiler *compiler, size_t index)
{
    compiler->n_alternatives = compiler->n_literals = 0;
    compiler->is_scored = false;
    if (add_branches(compiler, &compiler->conjunctions[index], 0) < 0 || add_literals(compiler) < 0)
        return -1;
    struct schema_node *node = &compiler->schema->nodes[index];
    node->first_edge = compiler->schema->n_edges;
    node->n_edges = compiler->n_alternatives;
    for (size_t i = 0; i < compiler->n_alternatives; i++)
        if (compiler_add_edge(compiler, (struct schema_edge){ .node = compiler->alternatives[i] }) < 0)
            return -1;
    return 0;
}

/* Down the required properties and items, the subschema that no value satisfies. *forbidden gets a key of it
 * that is required but not allowed, which is mostly a misspelling. */
static const json_t *find_impossible(const struct compiler *compiler, const struct schema_edge **forbidden)
{
    const struct schema *schema = compiler->schema;
    const json_t *subschema = NULL;
    size_t index = 0;
    for (int depth = 0; depth < SCHEMA_MAX_DEPTH; depth++) {
        subschema = compiler->conjunctions[index].n_subschemas > 0
                        ? compiler->conjunctions[index].subschemas[0]
                        : subschema;
        if (schema->nodes[index].n_edges != 1)
            break;
        const struct schema_node *node = &schema->nodes[schema_edges(schema, &schema->nodes[index])->node];
        if (node->kind == NODE_ARRAY && schema->nodes[node->child].min_bytes == SCHEMA_IMPOSSIBLE)
            index = node->child;
        const struct schema_edge *edges = schema_edges(schema, node);
        for (size_t i = 0; i < node->n_edges; i++) {
            if (!edges[i].is_required || schema->nodes[edges[i].node].min_bytes != SCHEMA_IMPOSSIBLE)
                continue;
            index = edges[i].node;
            if (compiler->conjunctions[index].is_impossible) {
                *forbidden = &edges[i];
                return subschema;
            }
        }
    }
    return subschema;
}

static int fail_impossible(struct compiler *compiler)
{
    const struct schema_edge *forbidden = NULL;
    const json_t *subschema = find_impossible(compiler, &forbidden);
    if (!forbidden)
        return compiler_fail(compiler, subschema, "no value can satisfy it");
    struct slice key = schema_text(compiler->schema, forbidden);
    return compiler_fail(
        compiler, subschema,
        "no value can satisfy it: %.*s is required, but not among the properties that it allows",
        (int)(key.n_bytes - strlen(": ")), key.text);
}

static int check_shortest(struct compiler *compiler)
{
    struct schema *schema = compiler->schema;
    shortest_measure(schema);
    if (schema->nodes[0].min_bytes == SCHEMA_IMPOSSIBLE)
        return fail_impossible(compiler);
    shortest_sort(schema);
    if (schema->nodes[0].min_bytes > SCHEMA_MAX_SHORTEST_BYTES)
        return too_large(compiler, SCHEMA_MAX_SHORTEST_BYTES, "bytes for its shortest answer");
    if (!shortest_write(schema, &(struct shortest_text){ .capacity = SCHEMA_MAX_SHORTEST_BYTES }))
        return compiler_fail(compiler, NULL, "it is too deep: an answer may nest %d objects and arrays",
                             SCHEMA_MAX_DEPTH);
    return 0;
}

static int compile(struct compiler *compiler)
{
    struct schema *schema = compiler->schema;
    struct conjunction all = { .document = compiler->root };
    schema->n_nodes = schema->n_edges = schema->n_text_bytes = 0;
    if (compiler_conjoin(compiler, &all, compiler->root) < 0 || compiler_find_union(compiler, &all) < 0)
        return -1;
    for (size_t i = 0; i < schema->n_nodes; i++)
        if (schema->nodes[i].kind == NODE_UNION && fill_union(compiler, i) < 0)
            return -1;
    return check_shortest(compiler);
}

int schema_compile_tree(struct schema *schema, const json_t *root, const json_t *const *documents,
                        size_t n_documents, struct error *err)
{
    struct compiler *compiler = calloc(1, sizeof *compiler);
    if (!compiler)
        return error_set(err, ERR_MEMORY, "out of memory for the schema");
    compiler->schema = schema;
    compiler->root = root;
    compiler->documents = documents;
    compiler->n_documents = n_documents;
    compiler->err = err;
    int result = compile(compiler);
    free(compiler);
    return result;
}

/* Bounds the tree before Jansson builds it. Every value but the root follows a comma or a bracket. */
static int check_size(struct slice text, struct error *err)
{
    if (text.n_bytes > SCHEMA_MAX_BYTES)
        return error_set_blame(err, ERR_INVALID, "schema", "it has %zu bytes; the limit is %d", text.n_bytes,
                               SCHEMA_MAX_BYTES);
    int n_values = 1, depth = 0;
    bool in_string = false;
    for (size_t i = 0; i < text.n_bytes && depth <= MAX_TEXT_DEPTH; i++) {
        char byte = text.text[i];
        in_string ^= byte == '"';
        i += byte == '\\';
        if (in_string)
            continue;
        n_values += byte == ',' || byte == '[' || byte == '{';
        depth += (byte == '[' || byte == '{') - (byte == ']' || byte == '}');
    }
    if (depth > MAX_TEXT_DEPTH)
        return error_set_blame(err, ERR_INVALID, "schema",
                               "it is too deep: its text may nest %d objects and arrays", MAX_TEXT_DEPTH);
    if (n_values > SCHEMA_MAX_VALUES)
        return error_set_blame(err, ERR_INVALID, "schema",
                               "it is too large: its text has more than %d values", SCHEMA_MAX_VALUES);
    return 0;
}

int schema_compile(struct schema *schema, const char *text, struct error *err)
{
    if (check_size(slice_of(text), err) < 0)
        return -1;
    json_error_t error;
    json_t *root = json_loads(text, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &error);
    if (!root)
        return error_set_blame(err, ERR_INVALID, "schema", "not valid JSON at line %d, column %d: %s",
                               error.line, error.column, error.text);
    int result = schema_compile_tree(schema, root, NULL, 0, err);
    json_decref(root);
    return result;
}
