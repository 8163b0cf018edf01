/* Nodes for the values that meet a conjunction: one for each type, or the literals of an enum. */
#include <float.h>

#include "base/json_text.h"
#include "base/util.h"
#include "schema/compiler.h"
#include "schema/lexer.h"
#include "schema/pattern.h"

#define AUTOMATON_STEPS 4000000 /* for all together */

const struct rule *compiler_find_rule(struct compiler *compiler, const struct conjunction *all,
                                      enum rule_kind kind)
{
    FOR_ALL_RULES (rule, compiler, all) {
        compiler->n_steps_left--;
        if (rule->kind == kind)
            return rule;
    }
    return NULL;
}

unsigned compiler_types(struct compiler *compiler, const struct conjunction *all)
{
    unsigned types = all->is_impossible ? 0 : TYPE_ANY;
    for (size_t i = 0; i < all->n_subschemas; i++) {
        const struct rule *first = compiler->schema->rules + all->subschemas[i];
        types &= first->kind == RULE_TYPE ? first->number : TYPE_ANY;
    }
    return types;
}

/* Whoever lists properties and forgets the type wants an object, though a string would be valid too. */
static unsigned wanted_types(struct compiler *compiler, const struct conjunction *all)
{
    unsigned implied = 0;
    FOR_ALL_RULES (rule, compiler, all)
        implied |= rule_types(rule) == TYPE_ARRAY || rule_types(rule) == TYPE_OBJECT ? rule_types(rule) : 0;
    return implied && !compiler_find_rule(compiler, all, RULE_TYPE) ? implied : compiler_types(compiler, all);
}

/* How many rules beside its type can refuse a value of this type, and the last of them. */
static size_t count_rules(struct compiler *compiler, const struct conjunction *all, unsigned type,
                          const struct rule **last)
{
    size_t count = 0;
    FOR_ALL_RULES (rule, compiler, all) {
        compiler->n_steps_left--;
        if (rule_types(rule) & type && rule->kind != RULE_TYPE && rule->kind != RULE_ALL_OF) {
            *last = rule;
            count++;
        }
    }
    return count;
}

/* Whether an excluded subschema takes all values of the type. One that takes just those strings that match a
 * pattern adds this to `patterns`. */
static bool is_excluded(struct compiler *compiler, const struct conjunction *all, unsigned type,
                        struct pattern_list *patterns)
{
    for (size_t i = 0; i < all->n_excluded; i++) {
        struct conjunction other = { 0 };
        const struct rule *rule;
        compiler_conjoin(compiler, &other, all->excluded[i]);
        if (!(compiler_types(compiler, &other) & type) || other.n_subschemas == MAX_SUBSCHEMAS)
            continue;
        size_t n_rules = count_rules(compiler, &other, type, &rule);
        if (n_rules == 0)
            return true;
        if (n_rules == 1 && rule->kind == RULE_PATTERN)
            pattern_list_add(patterns, rule_text(compiler->schema, rule).text, true);
    }
    return false;
}

/* --- Literals --- */

struct slice compiler_listed(struct compiler *compiler, const struct conjunction *all)
{
    const struct rule *rule = compiler_find_rule(compiler, all, RULE_ENUM);
    rule = rule ? rule : compiler_find_rule(compiler, all, RULE_CONST);
    return rule ? rule_text(compiler->schema, rule) : (struct slice){ 0 };
}

bool compiler_allows(struct compiler *compiler, const struct conjunction *all, struct slice value)
{
    for (size_t i = 0; i < all->n_subschemas; i++)
        if (rules_accept(compiler->schema, all->subschemas[i], value, &compiler->n_steps_left) != 1)
            return false;
    for (size_t i = 0; i < all->n_excluded; i++)
        if (rules_accept(compiler->schema, all->excluded[i], value, &compiler->n_steps_left) != 0)
            return false;
    return !all->is_impossible;
}

static int add_literal(struct compiler *compiler, struct slice text)
{
    compiler->n_steps_left -= (int64_t)compiler->n_literals / COMPARISONS_PER_STEP;
    for (size_t i = 0; i < compiler->n_literals; i++)
        if (slice_equals(text, schema_text(compiler->schema, &compiler->literals[i])))
            return 0;
    if (compiler->n_literals == SCHEMA_MAX_LITERALS)
        return error_set_blame(compiler->err, ERR_INVALID, "schema",
                               "it is too large: an enum may have %d values", SCHEMA_MAX_LITERALS);
    compiler->literals[compiler->n_literals++] =
        (struct schema_edge){ .text = text.text - compiler->schema->text, .n_bytes = text.n_bytes };
    return 0;
}

/* Those of a JSON array in the schema's text that have one of the types, and are allowed. */
static int add_literals(struct compiler *compiler, const struct conjunction *all, struct slice list,
                        unsigned types)
{
    for (struct json_cursor item = { .rest = list }; compiler->n_steps_left >= 0 && json_text_next(&item);)
        if (rules_type_of(item.value) & types && compiler_allows(compiler, all, item.value) &&
            add_literal(compiler, item.value) < 0)
            return -1;
    return 0;
}

/* --- Numbers, strings and arrays --- */

static int add_numbers(struct compiler *compiler, const struct conjunction *all, unsigned type)
{
    struct schema_node node = { .kind = NODE_INTEGER, .integer = { INT64_MIN, INT64_MAX } };
    if (type == TYPE_DECIMAL)
        node = (struct schema_node){ .kind = NODE_DECIMAL, .decimal = { -DBL_MAX, DBL_MAX } };
    FOR_ALL_RULES (rule, compiler, all)
        if (rule->kind >= RULE_MINIMUM && rule->kind <= RULE_EXCLUSIVE_MAXIMUM)
            number_narrow(&node, rules_number(rule_text(compiler->schema, rule)),
                          rule->kind == RULE_MAXIMUM || rule->kind == RULE_EXCLUSIVE_MAXIMUM,
                          rule->kind >= RULE_EXCLUSIVE_MINIMUM);
    return compiler_add_alternative(compiler, &node);
}

/* The rule for the most is the kind after min_kind. */
void compiler_narrow_count(struct compiler *compiler, const struct conjunction *all, enum rule_kind min_kind,
                           struct schema_node *node)
{
    node->count.max = UINT32_MAX;
    FOR_ALL_RULES (rule, compiler, all) {
        if (rule->kind == min_kind)
            node->count.min = max_size(node->count.min, rule->number);
        else if (rule->kind == min_kind + 1)
            node->count.max = min_size(node->count.max, rule->number);
    }
}

void pattern_list_add(struct pattern_list *list, const char *text, bool is_negated)
{
    if (list->n_patterns < AUTOMATON_MAX_PATTERNS)
        list->patterns[list->n_patterns++] = (struct automaton_pattern){ text, is_negated };
}

/* FNV-1a */
static uint64_t hash_patterns(struct compiler *compiler, const struct pattern_list *list)
{
    uint64_t hash = 0xcbf29ce484222325;
    for (const struct automaton_pattern *pattern = list->patterns;
         pattern < list->patterns + list->n_patterns; pattern++) {
        for (const char *byte = pattern->text; *byte; byte++)
            hash = (hash ^ (uint8_t)*byte) * 0x100000001b3;
        compiler->n_steps_left -= (int64_t)strlen(pattern->text) / COMPARISONS_PER_STEP;
        hash = (hash ^ (256 + pattern->is_negated)) * 0x100000001b3;
    }
    return hash;
}

static uint32_t want_automaton(struct compiler *compiler, const struct pattern_list *list)
{
    uint64_t hash = hash_patterns(compiler, list);
    for (size_t i = 0; i < compiler->n_wanted; i++)
        if (compiler->wanted[i].hash == hash)
            return i + 1;
    if (list->n_patterns == 0 || compiler->n_wanted == MAX_AUTOMATA)
        return 0;
    compiler->wanted[compiler->n_wanted++] = (struct wanted_automaton){ *list, hash };
    return compiler->n_wanted;
}

void compiler_add_automata(struct compiler *compiler, size_t max_bytes)
{
    struct schema *schema = compiler->schema;
    uint32_t places[MAX_AUTOMATA + 1] = { 0 };
    int64_t n_steps_left = AUTOMATON_STEPS;
    for (size_t i = 0; i < compiler->n_wanted; i++) {
        const struct pattern_list *list = &compiler->wanted[i].list;
        size_t start = schema->n_automaton_bytes;
        size_t n_bytes = automaton_build((struct automaton *)(compiler->automata + start), max_bytes - start,
                                         list->patterns, list->n_patterns, &n_steps_left);
        schema->n_automaton_bytes += n_bytes;
        places[i + 1] = n_bytes > 0 ? start + 1 : 0;
    }
    for (struct schema_node *node = schema->nodes; node < schema->nodes + schema->n_nodes; node++)
        if (node->kind == NODE_STRING || node->kind == NODE_KEY)
            node->automaton = places[node->automaton];
}

struct schema_node compiler_string(struct compiler *compiler, const struct conjunction *all,
                                   struct pattern_list more)
{
    struct schema_node node = { .kind = NODE_STRING };
    compiler_narrow_count(compiler, all, RULE_MIN_LENGTH, &node);
    FOR_ALL_RULES (rule, compiler, all) {
        if (rule->kind == RULE_PATTERN)
            pattern_list_add(&more, rule_text(compiler->schema, rule).text, false);
        else if (rule->kind == RULE_FORMAT && formats[rule->number].pattern)
            pattern_list_add(&more, formats[rule->number].pattern, false);
        node.respelt |= rule->kind == RULE_FORMAT ? formats[rule->number].respelt : 0;
    }
    node.automaton = want_automaton(compiler, &more);
    return node;
}

static int find_item(struct compiler *compiler, const struct conjunction *all, size_t index)
{
    struct conjunction item = { 0 };
    bool is_evaluated = false;
    FOR_ALL_RULES (rule, compiler, all) {
        bool applies = (rule->kind == RULE_ITEMS && index >= rule->number) ||
                       (rule->kind == RULE_PREFIX_ITEM && index == rule->number);
        if (applies)
            compiler_conjoin(compiler, &item, rule->child);
        is_evaluated |= applies || rule->kind == RULE_CONTAINS;
        compiler->n_steps_left--;
    }
    const struct rule *rest = is_evaluated ? NULL : compiler_find_rule(compiler, all, RULE_UNEVALUATED_ITEMS);
    if (rest)
        compiler_conjoin(compiler, &item, rest->child);
    return compiler_find_union(compiler, &item);
}

static int add_array(struct compiler *compiler, const struct conjunction *all)
{
    struct schema_node node = { .kind = NODE_ARRAY, .first_edge = compiler->schema->n_edges };
    compiler_narrow_count(compiler, all, RULE_MIN_ITEMS, &node);
    FOR_ALL_RULES (rule, compiler, all) {
        node.is_unique |= rule->kind == RULE_UNIQUE_ITEMS;
        if (rule->kind == RULE_PREFIX_ITEM)
            node.n_edges = max_size(node.n_edges, rule->number + 1);
        else if (rule->kind == RULE_MIN_CONTAINS)
            node.count.min = max_size(node.count.min, rule->number);
    }
    for (size_t i = 0; i < node.n_edges; i++) {
        int item = find_item(compiler, all, i);
        if (item < 0 || compiler_add_edge(compiler, (struct schema_edge){ .node = item }) < 0)
            return -1;
    }
    int child = find_item(compiler, all, node.n_edges);
    node.child = child;
    return child < 0 ? -1 : compiler_add_alternative(compiler, &node);
}

static int add_type(struct compiler *compiler, const struct conjunction *all, unsigned type)
{
    struct pattern_list patterns = { 0 };
    if (type == TYPE_NULL || type == TYPE_BOOLEAN) {
        compiler->is_scored |= type == TYPE_BOOLEAN;
        return add_literals(compiler, all, compiler->constants, type);
    }
    if (is_excluded(compiler, all, type, &patterns))
        return 0;
    if (type & TYPE_NUMBER)
        return add_numbers(compiler, all, type);
    if (type != TYPE_STRING)
        return (type == TYPE_ARRAY ? add_array : compiler_add_objects)(compiler, all);
    struct schema_node node = compiler_string(compiler, all, patterns);
    return compiler_add_alternative(compiler, &node);
}

int compiler_add_types(struct compiler *compiler, const struct conjunction *all)
{
    struct slice listed = compiler_listed(compiler, all);
    compiler->is_scored |= compiler_find_rule(compiler, all, RULE_ENUM) != NULL;
    if (listed.text)
        return add_literals(compiler, all, listed, TYPE_ANY);
    unsigned types = wanted_types(compiler, all);
    for (unsigned type = 1; type < TYPE_ANY; type *= 2)
        if (types & type && add_type(compiler, all, type) < 0)
            return -1;
    return 0;
}
