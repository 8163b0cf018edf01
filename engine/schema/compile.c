/* From a JSON Schema to tables. Each distinct set of demands becomes one union, made when it is first needed
 * and filled in turn, so a recursive schema is a cycle in the tables and no recursion here. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "schema/compiler.h"
#include "schema/shortest.h"

#define MAX_INDIRECTIONS 32 /* $ref and anyOf in a row, with no object or array between */
#define MAX_STEPS 100000    /* an anyOf beside an anyOf multiplies the work */
#define MAX_TEXT_DEPTH 128

int compiler_fail(struct compiler *compiler, const json_t *part, const char *fmt, ...)
{
    va_list arguments;
    va_start(arguments, fmt);
    compiler->err->code = ERR_INVALID;
    vsnprintf(compiler->err->text, sizeof compiler->err->text, fmt, arguments);
    va_end(arguments);
    return keywords_blame(compiler->root, part, compiler->err);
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

int compiler_add_link(struct compiler *compiler, struct schema_link link)
{
    struct schema *schema = compiler->schema;
    if (schema->n_links == SCHEMA_MAX_LINKS)
        return too_large(compiler, SCHEMA_MAX_LINKS, "properties, literals and alternatives");
    schema->links[schema->n_links++] = link;
    return 0;
}

int compiler_add_text(struct compiler *compiler, struct slice text, struct schema_link *link)
{
    struct schema *schema = compiler->schema;
    if (text.n_bytes > SCHEMA_MAX_TEXT_BYTES - schema->n_text_bytes)
        return too_large(compiler, SCHEMA_MAX_TEXT_BYTES, "bytes for its keys and literals");
    link->text = schema->n_text_bytes;
    link->n_bytes = text.n_bytes;
    memcpy(schema->text + link->text, text.text, text.n_bytes);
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

static int count_step(struct compiler *compiler, const json_t *part, int n_indirections)
{
    size_t n_items =
        json_array_size(json_object_get(part, "anyOf")) + json_array_size(json_object_get(part, "required"));
    size_t n_ref_bytes = json_string_length(json_object_get(part, "$ref"));
    if (compiler_spend(compiler, 1 + n_items / ITEMS_PER_STEP + n_ref_bytes / BYTES_PER_STEP) < 0)
        return -1;
    if (n_indirections > MAX_INDIRECTIONS)
        return compiler_fail(compiler, part, "$ref and anyOf go round in a circle, or more than %d deep",
                             MAX_INDIRECTIONS);
    return 0;
}

/* A part that only refers to another is left out, so that all references to one schema share its nodes. */
static int keep_part(struct compiler *compiler, struct demands *demands, const json_t *part)
{
    if (!(keywords_topics(part) & ~ABOUT_OTHER_SCHEMAS) && !json_object_get(part, "anyOf"))
        return 0;
    for (size_t i = 0; i < demands->n_parts; i++)
        if (demands->parts[i] == part && !(demands->settled >> i & 1))
            return 0;
    if (demands->n_parts == MAX_PARTS)
        return compiler_fail(compiler, part,
                             "$ref and anyOf go round in a circle, or combine more than %d schemas",
                             MAX_PARTS);
    demands->parts[demands->n_parts++] = part;
    return 0;
}

static int add_part(struct compiler *compiler, struct demands *demands, const json_t *part,
                    int n_indirections)
{
    if (!part)
        return 0;
    if (count_step(compiler, part, n_indirections) < 0)
        return -1;
    for (size_t i = 0; i < compiler->n_documents; i++)
        if (part == compiler->documents[i])
            demands->document = part;
    const char *id = json_string_value(json_object_get(part, "$id"));
    if (id && id[0] != '#' && part != demands->document)
        return compiler_fail(compiler, part, "the keyword \"$id\" is supported at the root only");
    const json_t *target, *wrapped = json_array_get(json_object_get(part, "allOf"), 0);
    if (keywords_check(part, compiler->err) < 0 ||
        keywords_follow(part, demands->document, &target, compiler->err) < 0)
        return keywords_blame(compiler->root, part, compiler->err);
    demands->is_impossible |= json_is_false(part);
    if (keep_part(compiler, demands, part) < 0 || add_part(compiler, demands, target, n_indirections + 1) < 0)
        return -1;
    return add_part(compiler, demands, wrapped, n_indirections + 1);
}

int compiler_demand(struct compiler *compiler, struct demands *demands, const json_t *part)
{
    return add_part(compiler, demands, part, 0);
}

static bool are_same(const struct demands *a, const struct demands *b)
{
    if (a->is_impossible || b->is_impossible)
        return a->is_impossible == b->is_impossible;
    return a->n_parts == b->n_parts && memcmp(a->parts, b->parts, a->n_parts * sizeof *a->parts) == 0;
}

int compiler_find_union(struct compiler *compiler, const struct demands *demands)
{
    for (size_t i = 0; i < compiler->schema->n_nodes; i++)
        if (compiler->schema->nodes[i].kind == NODE_UNION && are_same(&compiler->demands[i], demands))
            return (int)i;
    int index = add_node(compiler, &(struct schema_node){ .kind = NODE_UNION });
    if (index >= 0)
        compiler->demands[index] = *demands;
    return index;
}

/* Decides the first open anyOf in each of its ways. */
static int add_branches(struct compiler *compiler, const struct demands *demands, int n_indirections)
{
    if (demands->is_impossible)
        return 0;
    for (size_t i = 0; i < demands->n_parts; i++) {
        const json_t *branches = json_object_get(demands->parts[i], "anyOf");
        if (!branches || demands->settled >> i & 1)
            continue;
        for (size_t j = 0; j < json_array_size(branches); j++) {
            struct demands branch = *demands;
            branch.settled |= 1 << i;
            if (add_part(compiler, &branch, json_array_get(branches, j), n_indirections) < 0 ||
                add_branches(compiler, &branch, n_indirections + 1) < 0)
                return -1;
        }
        return 0;
    }
    return shapes_add(compiler, demands);
}

static int add_literals(struct compiler *compiler)
{
    struct schema_node node = { .kind = NODE_LITERALS,
                                .first_link = compiler->schema->n_links,
                                .n_links = compiler->n_literals,
                                .is_scored = compiler->is_scored };
    for (size_t i = 0; i < compiler->n_literals; i++)
        if (compiler_add_link(compiler, compiler->literals[i]) < 0)
            return -1;
    return compiler->n_literals > 0 ? compiler_add_alternative(compiler, &node) : 0;
}

static int fill_union(struct compiler *compiler, size_t index)
{
    compiler->n_alternatives = compiler->n_literals = 0;
    compiler->is_scored = false;
    if (add_branches(compiler, &compiler->demands[index], 0) < 0 || add_literals(compiler) < 0)
        return -1;
    struct schema_node *node = &compiler->schema->nodes[index];
    node->first_link = compiler->schema->n_links;
    node->n_links = compiler->n_alternatives;
    for (size_t i = 0; i < compiler->n_alternatives; i++)
        if (compiler_add_link(compiler, (struct schema_link){ .node = compiler->alternatives[i] }) < 0)
            return -1;
    return 0;
}

/* Down the required properties and items, the part that no value satisfies. *forbidden gets a key of it
 * that is required but not allowed, which is mostly a misspelling. */
static const json_t *find_impossible(const struct compiler *compiler, const struct schema_link **forbidden)
{
    const struct schema *schema = compiler->schema;
    const json_t *part = NULL;
    size_t index = 0;
    for (int depth = 0; depth < SCHEMA_MAX_DEPTH; depth++) {
        part = compiler->demands[index].n_parts > 0 ? compiler->demands[index].parts[0] : part;
        if (schema->nodes[index].n_links != 1)
            break;
        const struct schema_node *node = &schema->nodes[schema_links(schema, &schema->nodes[index])->node];
        if (node->kind == NODE_ARRAY && schema->nodes[node->child].min_bytes == SCHEMA_IMPOSSIBLE)
            index = node->child;
        const struct schema_link *links = schema_links(schema, node);
        for (size_t i = 0; i < node->n_links; i++) {
            if (!links[i].is_required || schema->nodes[links[i].node].min_bytes != SCHEMA_IMPOSSIBLE)
                continue;
            index = links[i].node;
            if (compiler->demands[index].is_impossible) {
                *forbidden = &links[i];
                return part;
            }
        }
    }
    return part;
}

static int fail_impossible(struct compiler *compiler)
{
    const struct schema_link *forbidden = NULL;
    const json_t *part = find_impossible(compiler, &forbidden);
    if (!forbidden)
        return compiler_fail(compiler, part, "no value can satisfy it");
    struct slice key = schema_text(compiler->schema, forbidden);
    return compiler_fail(
        compiler, part,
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
    struct demands demands = { .document = compiler->root };
    schema->n_nodes = schema->n_links = schema->n_text_bytes = 0;
    if (compiler_demand(compiler, &demands, compiler->root) < 0 ||
        compiler_find_union(compiler, &demands) < 0)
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
