/* From a JSON Schema to rules, and from those to the graph. Each distinct conjunction becomes one union, made
 * when it is first needed and filled in turn, so a recursive schema is a cycle in the tables and no recursion
 * here. */
#include <assert.h>
#include <stdlib.h>

#include "base/json_text.h"
#include "base/utf8.h"
#include "base/util.h"
#include "schema/compiler.h"
#include "schema/shortest.h"

#define MAX_CHAIN 32     /* subschemas for one value inside each other */
#define MAX_CONDITIONS 4 /* followed for one value, each of which doubles its alternatives */
#define MAX_STEPS 500000 /* an anyOf beside an anyOf multiplies the work */
#define STEPS_PER_BRANCH 64
#define MAX_TEXT_DEPTH 128

static_assert(sizeof(struct compiler) + AUTOMATON_HEAP_BYTES <= SCHEMA_COMPILER_BYTES,
              "the tree is gone by then");

/* --- Tables --- */

int compiler_too_large(struct compiler *compiler, int limit, const char *what)
{
    return error_set_blame(compiler->err, ERR_INVALID, "schema", "it is too large: it needs more than %d %s",
                           limit, what);
}

int compiler_check_steps(struct compiler *compiler)
{
    return compiler->n_steps_left < 0 ? compiler_too_large(compiler, MAX_STEPS, "steps to combine its parts")
                                      : 0;
}

int compiler_add_node(struct compiler *compiler, const struct schema_node *node)
{
    struct schema *schema = compiler->schema;
    if (compiler_check_steps(compiler) < 0)
        return -1;
    if (schema->n_nodes == SCHEMA_MAX_NODES)
        return compiler_too_large(compiler, SCHEMA_MAX_NODES, "nodes");
    schema->nodes[schema->n_nodes] = *node;
    return (int)schema->n_nodes++;
}

int compiler_add_edge(struct compiler *compiler, struct schema_edge edge)
{
    struct schema *schema = compiler->schema;
    if (schema->n_edges == SCHEMA_MAX_EDGES)
        return compiler_too_large(compiler, SCHEMA_MAX_EDGES, "properties, literals and alternatives");
    schema->edges[schema->n_edges++] = edge;
    return 0;
}

int compiler_add_alternative(struct compiler *compiler, const struct schema_node *node)
{
    if (compiler->n_alternatives == SCHEMA_MAX_ALTERNATIVES)
        return compiler_too_large(compiler, SCHEMA_MAX_ALTERNATIVES, "alternatives for one value");
    int index = compiler_add_node(compiler, node);
    if (index < 0)
        return -1;
    compiler->alternatives[compiler->n_alternatives++] = index;
    return 0;
}

/* --- Conjunctions --- */

static void add_once(uint16_t *list, uint8_t *n_listed, size_t capacity, size_t subschema)
{
    size_t i = 0;
    while (i < *n_listed && list[i] != subschema)
        i++;
    if (i == *n_listed && i < capacity)
        list[(*n_listed)++] = subschema;
}

/* Whether it has no rule of another kind. */
static bool has_only(struct compiler *compiler, size_t subschema, enum rule_kind kind)
{
    const struct rule *rule = compiler->schema->rules + subschema;
    for (; rule->kind == kind; rule++)
        compiler->n_steps_left--;
    return rule->kind == RULE_END;
}

/* A subschema that only refers to others is left out, so that all references to one share its nodes. */
void compiler_conjoin(struct compiler *compiler, struct conjunction *all, size_t subschema)
{
    if (!has_only(compiler, subschema, RULE_ALL_OF))
        add_once(all->subschemas, &all->n_subschemas, MAX_SUBSCHEMAS, subschema);
    FOR_RULES (rule, compiler->schema, subschema) {
        all->is_impossible |= rule->kind == RULE_TYPE && rule->number == 0;
        if (--compiler->n_steps_left >= 0 && rule->kind == RULE_ALL_OF)
            compiler_conjoin(compiler, all, rule->child);
        else if (rule->kind == RULE_NOT)
            compiler_exclude(compiler, all, rule->child);
    }
}

void compiler_exclude(struct compiler *compiler, struct conjunction *all, size_t subschema)
{
    const struct rule *rule = compiler->schema->rules + subschema;
    compiler->has_exclusions = true;
    if (compiler->is_plain || compiler->n_steps_left < 0)
        return;
    if (rule->kind == RULE_END || !has_only(compiler, subschema, RULE_ANY_OF))
        add_once(all->excluded, &all->n_excluded, MAX_EXCLUDED, subschema);
    else
        for (; rule->kind != RULE_END; rule++)
            compiler_exclude(compiler, all, rule->child);
}

static bool are_same(const struct conjunction *a, const struct conjunction *b)
{
    if (a->is_impossible || b->is_impossible)
        return a->is_impossible == b->is_impossible;
    return a->subschemas[0] == b->subschemas[0] && a->n_subschemas == b->n_subschemas &&
           a->n_excluded == b->n_excluded &&
           memcmp(a->subschemas, b->subschemas, a->n_subschemas * sizeof *a->subschemas) == 0 &&
           memcmp(a->excluded, b->excluded, a->n_excluded * sizeof *a->excluded) == 0;
}

int compiler_find_union(struct compiler *compiler, const struct conjunction *all)
{
    for (size_t i = 0; i < compiler->schema->n_nodes; i++) {
        compiler->n_steps_left -= i % COMPARISONS_PER_STEP == 0;
        if (compiler->nodes[i].kind == NODE_UNION && are_same(&compiler->conjunctions[i], all))
            return (int)i;
    }
    int index = compiler_add_node(compiler, &(struct schema_node){ .kind = NODE_UNION });
    if (index >= 0)
        compiler->conjunctions[index] = *all;
    return index;
}

/* --- Alternatives --- */

/* How far a conjunction has been decided: up to this rule of this one of its subschemas. */
struct progress {
    size_t part, n_conditions;
    const struct rule *rule; /* NULL: the first */
};

static int add_branches(struct compiler *compiler, const struct conjunction *all, struct progress progress);

static int decide_list(struct compiler *compiler, const struct conjunction *all, struct progress progress)
{
    const struct rule *first = progress.rule;
    while (progress.rule->kind == first->kind)
        progress.rule++;
    for (const struct rule *rule = first; rule < progress.rule; rule++) {
        struct conjunction branch = *all;
        compiler_conjoin(compiler, &branch, rule->child);
        for (const struct rule *other = first; rule->kind == RULE_ONE_OF && other < progress.rule; other++)
            if (other != rule && branch.n_excluded < MAX_EXCLUDED)
                compiler_exclude(compiler, &branch, other->child);
        if (add_branches(compiler, &branch, progress) < 0)
            return -1;
    }
    return 0;
}

static int decide_condition(struct compiler *compiler, const struct conjunction *all,
                            struct progress progress)
{
    const struct rule *rule = progress.rule++;
    struct conjunction then = *all, otherwise = *all;
    compiler_conjoin(compiler, &then, rule[0].child);
    compiler_conjoin(compiler, &then, rule[1].child);
    compiler_exclude(compiler, &otherwise, rule[0].child);
    compiler_conjoin(compiler, &otherwise, rule[2].child);
    progress.n_conditions++;
    return add_branches(compiler, &then, progress) < 0 ? -1 : add_branches(compiler, &otherwise, progress);
}

/* Decides the next anyOf, oneOf or condition in each of its ways. */
static int add_branches(struct compiler *compiler, const struct conjunction *all, struct progress progress)
{
    compiler->n_steps_left -= STEPS_PER_BRANCH;
    if (all->is_impossible || compiler->n_steps_left < 0)
        return compiler_check_steps(compiler);
    for (; progress.part < all->n_subschemas; progress.part++, progress.rule = NULL) {
        progress.rule =
            progress.rule ? progress.rule : compiler->schema->rules + all->subschemas[progress.part];
        for (; progress.rule->kind != RULE_END; progress.rule++) {
            if (progress.rule->kind == RULE_ANY_OF || progress.rule->kind == RULE_ONE_OF)
                return decide_list(compiler, all, progress);
            if (progress.rule->kind == RULE_IF && !compiler->is_plain &&
                progress.n_conditions < MAX_CONDITIONS)
                return decide_condition(compiler, all, progress);
        }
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
    if (add_branches(compiler, &compiler->conjunctions[index], (struct progress){ 0 }) < 0 ||
        add_literals(compiler) < 0)
        return -1;
    struct schema_node *node = &compiler->schema->nodes[index];
    node->first_edge = compiler->schema->n_edges;
    node->n_edges = compiler->n_alternatives;
    for (size_t i = 0; i < compiler->n_alternatives; i++)
        if (compiler_add_edge(compiler, (struct schema_edge){ .node = compiler->alternatives[i] }) < 0)
            return -1;
    return 0;
}

/* --- What is refused --- */

/* The longest way down the subschemas that hold for the same value. One that is being measured counts as too
 * long, which is what a circle finds. */
static size_t measure_chain(struct compiler *compiler, size_t subschema, size_t depth)
{
    uint8_t *length = &compiler->chain_lengths[subschema];
    if (*length > 0 || depth > MAX_CHAIN)
        return *length > 0 ? *length : 1;
    *length = MAX_CHAIN + 2;
    size_t longest = 0;
    FOR_RULES (rule, compiler->schema, subschema)
        if (rule->kind >= RULE_ALL_OF)
            longest = max_size(longest, measure_chain(compiler, rule->child, depth + 1));
    return *length = min_size(longest, MAX_CHAIN + 1) + 1;
}

static int check_chains(struct compiler *compiler)
{
    const struct schema *schema = compiler->schema;
    for (size_t i = 0; i < schema->n_rules; i++)
        if ((i == 0 || schema->rules[i - 1].kind == RULE_END) &&
            measure_chain(compiler, i, 0) > MAX_CHAIN + 1)
            return error_set_blame(compiler->err, ERR_INVALID, "schema",
                                   "its $ref and alternatives go round in a circle, or more than %d deep",
                                   MAX_CHAIN);
    return 0;
}

/* The edge of a required property that no value satisfies, or NULL. */
static const struct schema_edge *find_impossible(const struct schema *schema,
                                                 const struct schema_node *object)
{
    for (const struct schema_edge *edge = schema_edges(schema, object);
         edge < schema_edges(schema, object) + object->n_edges; edge++)
        if (edge->is_required && schema->nodes[edge->node].min_bytes == SCHEMA_IMPOSSIBLE)
            return edge;
    return NULL;
}

/* Goes down the required properties and items to the one that is to blame. */
static int fail_impossible(struct compiler *compiler)
{
    const struct schema *schema = compiler->schema;
    char place[256];
    struct writer writer = { .text = place, .capacity = sizeof place };
    struct slice forbidden = { "", 0 };
    for (size_t index = 0, depth = 0; depth < SCHEMA_MAX_DEPTH && schema->nodes[index].n_edges == 1;
         depth++) {
        const struct schema_node *node = &schema->nodes[schema_edges(schema, &schema->nodes[index])->node];
        const struct schema_edge *edge = node->kind == NODE_OBJECT ? find_impossible(schema, node) : NULL;
        if (!edge && (node->kind != NODE_ARRAY || schema->nodes[node->child].min_bytes != SCHEMA_IMPOSSIBLE))
            break;
        index = edge ? edge->node : node->child;
        struct slice key =
            edge ? (struct slice){ schema->text + edge->text + 1, edge->n_bytes - strlen("\"\": ") }
                 : slice_of("");
        if (edge && compiler->conjunctions[index].is_impossible) {
            forbidden = key;
            break;
        }
        writer_add(&writer, slice_of(edge ? "/properties/" : "/items"));
        writer_add(&writer, key);
    }
    if (forbidden.n_bytes > 0)
        error_format(
            compiler->err, ERR_INVALID,
            "no value can satisfy it: \"%.*s\" is required, but not among the properties that it allows",
            (int)forbidden.n_bytes, forbidden.text);
    else
        error_format(compiler->err, ERR_INVALID, "no value can satisfy it");
    if (writer.n_bytes == 0)
        return error_blame(compiler->err, "schema");
    error_format_prefix(compiler->err, "schema at %.*s",
                        (int)utf8_valid_bytes(place, min_size(writer.n_bytes, sizeof place)), place);
    return error_about(compiler->err, "schema");
}

/* The matcher can keep items apart only where they are literals. Other repeats are left to the check. */
static void settle_sets(struct schema *schema)
{
    for (struct schema_node *node = schema->nodes; node < schema->nodes + schema->n_nodes; node++) {
        if (node->kind != NODE_ARRAY || !node->is_unique)
            continue;
        const struct schema_node *literals = node->n_edges == 0 ? schema_literals(schema, node->child) : NULL;
        node->is_unique = literals != NULL;
        node->count.max = min_size(node->count.max, literals ? literals->n_edges : UINT32_MAX);
    }
}

static int check_shortest(struct compiler *compiler)
{
    struct schema *schema = compiler->schema;
    shortest_measure(schema);
    if (schema->nodes[0].min_bytes == SCHEMA_IMPOSSIBLE)
        return fail_impossible(compiler);
    shortest_sort(schema);
    if (schema->nodes[0].min_bytes > SCHEMA_MAX_SHORTEST_BYTES)
        return compiler_too_large(compiler, SCHEMA_MAX_SHORTEST_BYTES, "bytes for its shortest answer");
    if (!shortest_write(schema, &(struct shortest_text){ .capacity = SCHEMA_MAX_SHORTEST_BYTES }))
        return error_set_blame(compiler->err, ERR_INVALID, "schema",
                               "it is too deep: an answer may nest %d objects and arrays", SCHEMA_MAX_DEPTH);
    return 0;
}

/* --- The whole --- */

/* Points the tables at their places, one after the other. */
static void lay_out(struct schema *schema)
{
    schema->rules = (struct rule *)schema->tables;
    schema->text = (char *)(schema->rules + schema->n_rules);
    schema->nodes = (struct schema_node *)(schema->text + round_up(schema->n_text_bytes, sizeof(uint64_t)));
    schema->edges = (struct schema_edge *)(schema->nodes + schema->n_nodes);
    schema->automata = (char *)(schema->edges + schema->n_edges);
}

static size_t table_bytes(const struct schema *schema)
{
    return schema->n_rules * sizeof *schema->rules + round_up(schema->n_text_bytes, sizeof(uint64_t)) +
           schema->n_nodes * sizeof *schema->nodes + schema->n_edges * sizeof *schema->edges +
           schema->n_automaton_bytes;
}

size_t schema_bytes(const struct schema *schema)
{
    return offsetof(struct schema, tables) + table_bytes(schema);
}

void schema_copy(struct schema *to, const void *from)
{
    memmove(to, from, offsetof(struct schema, tables));
    memmove(to, from, schema_bytes(to));
    lay_out(to);
}

static void pack(struct compiler *compiler)
{
    struct schema *schema = compiler->schema;
    const char *text = schema->text;
    lay_out(schema);
    memmove(schema->text, text, schema->n_text_bytes);
    memcpy(schema->nodes, compiler->nodes, schema->n_nodes * sizeof *schema->nodes);
    memcpy(schema->edges, compiler->edges, schema->n_edges * sizeof *schema->edges);
    memcpy(schema->automata, compiler->automata, schema->n_automaton_bytes);
}

static int add_graph(struct compiler *compiler)
{
    struct schema *schema = compiler->schema;
    struct conjunction all = { 0 };
    schema->n_nodes = schema->n_edges = schema->n_automaton_bytes = compiler->n_wanted = 0;
    compiler->n_steps_left = MAX_STEPS;
    compiler_conjoin(compiler, &all, 0);
    if (compiler_find_union(compiler, &all) < 0)
        return -1;
    for (size_t i = 0; i < schema->n_nodes; i++)
        if (schema->nodes[i].kind == NODE_UNION && fill_union(compiler, i) < 0)
            return -1;
    if (table_bytes(schema) > SCHEMA_MAX_TABLE_BYTES)
        return compiler_too_large(compiler, SCHEMA_MAX_TABLE_BYTES, "bytes once it is compiled");
    return compiler_check_steps(compiler);
}

static int compile(struct compiler *compiler)
{
    static const char constants[] = "[null,true,false]";
    struct schema *schema = compiler->schema;
    int start = rules_add_text(schema, slice_of(constants), compiler->err);
    if (start < 0)
        return error_blame(compiler->err, "schema");
    compiler->constants = (struct slice){ schema->text + start, strlen(constants) };
    if (check_chains(compiler) < 0)
        return -1;
    if (add_graph(compiler) < 0) {
        compiler->is_plain = true;
        if (!compiler->has_exclusions || add_graph(compiler) < 0)
            return -1;
    }
    settle_sets(schema);
    if (check_shortest(compiler) < 0)
        return -1;
    /* These take longest, so they wait until the limits are checked. They may show that no string fits. */
    compiler_add_automata(compiler,
                          min_size(SCHEMA_MAX_TABLE_BYTES - table_bytes(schema), MAX_AUTOMATON_BYTES));
    return schema->n_automaton_bytes > 0 ? check_shortest(compiler) : 0;
}

static int compile_rules(struct schema *schema, struct error *err)
{
    struct compiler *compiler = calloc(1, sizeof *compiler);
    if (!compiler)
        return error_set(err, ERR_MEMORY, "out of memory for the schema");
    compiler->schema = schema;
    compiler->err = err;
    schema->nodes = compiler->nodes;
    schema->edges = compiler->edges;
    schema->automata = compiler->automata;
    int result = compile(compiler);
    if (result == 0)
        pack(compiler);
    free(compiler);
    return result;
}

int schema_compile_tree(struct schema *schema, const json_t *root, const json_t *const *documents,
                        size_t n_documents, struct error *err)
{
    return rules_read(schema, root, documents, n_documents, err) < 0 ? -1 : compile_rules(schema, err);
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

/* The tables are not yet in use, and hold the text meanwhile. */
static json_t *parse(struct schema *schema, const char *text, json_error_t *error)
{
    struct writer widened = { .text = schema->tables, .capacity = sizeof schema->tables };
    json_text_widen_bounds(&widened, slice_of(text));
    return json_loadb(widened.text, widened.n_bytes, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, error);
}

int schema_compile(struct schema *schema, const char *text, struct error *err)
{
    if (check_size(slice_of(text), err) < 0)
        return -1;
    json_error_t error;
    json_t *root = parse(schema, text, &error);
    if (!root)
        return error_set_blame(err, ERR_INVALID, "schema", "not valid JSON at line %d, column %d: %s",
                               error.line, error.column, error.text);
    int result = rules_read(schema, root, NULL, 0, err);
    json_decref(root);
    return result < 0 ? -1 : compile_rules(schema, err);
}
