/* Nodes for the objects that meet a conjunction. */
#include "base/json_text.h"
#include "schema/compiler.h"

#define MAX_WAYS 8 /* for one conjunction to escape the subschemas that it excludes */

/* How an object fails an excluded subschema: by lacking the key of a RULE_REQUIRED, or by breaking a
 * RULE_PROPERTY. */
struct escapes {
    struct escape {
        const struct rule *rule;
        bool is_required; /* since without the key the subschema would hold */
    } list[MAX_EXCLUDED];
    size_t n_escapes, n_ways;
};

/* Equal keys share their text. */
static bool is_about(struct compiler *compiler, const struct rule *rule, enum rule_kind kind,
                     struct slice key)
{
    return rule->kind == kind && rule_text(compiler->schema, rule).text == key.text;
}

/* The first rule from this one on that is not about another key. */
static const struct rule *skip_other_keys(struct compiler *compiler, const struct rule *first,
                                          struct slice key)
{
    const struct rule *rule = first;
    for (size_t text = key.text - compiler->schema->text; rule_names_key(rule) && rule->text != text;)
        rule++;
    compiler->n_steps_left -= 1 + (rule - first) / COMPARISONS_PER_STEP;
    return rule;
}

#define FOR_RULES_OF_KEY(rule, compiler, subschema, key)                                                     \
    for (const struct rule *(rule) = (compiler)->schema->rules + (subschema);                                \
         ((rule) = skip_other_keys(compiler, rule, key))->kind != RULE_END; (rule)++)

static bool has_rule(struct compiler *compiler, const struct conjunction *all, enum rule_kind kind,
                     struct slice key)
{
    for (size_t i = 0; i < all->n_subschemas; i++)
        FOR_RULES_OF_KEY (rule, compiler, all->subschemas[i], key)
            if (rule->kind == kind)
                return true;
    return false;
}

/* What holds for the value of a key. */
static struct conjunction member_of(struct compiler *compiler, const struct conjunction *all,
                                    struct slice key)
{
    const struct schema *schema = compiler->schema;
    struct conjunction member = { 0 };
    const struct rule *rest = NULL;
    bool is_evaluated = false;
    for (size_t i = 0; i < all->n_subschemas; i++) {
        bool is_declared = false;
        FOR_RULES_OF_KEY (rule, compiler, all->subschemas[i], key) {
            bool applies = rule->kind == RULE_PROPERTY ||
                           (rule->kind == RULE_ADDITIONAL_PROPERTIES && !is_declared) ||
                           (rule->kind == RULE_PATTERN_PROPERTY &&
                            rule_has_key(schema, rule, key, &compiler->n_steps_left) == 1);
            if (applies)
                compiler_conjoin(compiler, &member, rule->child);
            is_declared |= applies;
            member.is_impossible |= rule->kind == RULE_PROPERTY_NAMES &&
                                    rules_accept(schema, rule->child, key, &compiler->n_steps_left) == 0;
            rest = rule->kind == RULE_UNEVALUATED_PROPERTIES ? rule : rest;
        }
        is_evaluated |= is_declared;
    }
    if (rest && !is_evaluated)
        compiler_conjoin(compiler, &member, rest->child);
    return member;
}

/* --- Declared keys --- */

/* The key is in the schema's text, and a colon and a space follow it. */
static int add_property(struct compiler *compiler, const struct conjunction *all,
                        const struct escapes *escapes, struct schema_node *object, struct slice key,
                        bool is_required)
{
    struct schema_edge edge = { key.text - compiler->schema->text, key.n_bytes + strlen(": "),
                                .is_required = is_required };
    compiler->n_steps_left -= 1 + object->n_edges / COMPARISONS_PER_STEP;
    if (compiler_check_steps(compiler) < 0)
        return -1;
    for (struct schema_edge *other = compiler->edges + object->first_edge;
         other < compiler->edges + object->first_edge + object->n_edges; other++) {
        if (other->text == edge.text) {
            other->is_required |= is_required;
            return 0;
        }
    }
    struct conjunction member = member_of(compiler, all, key);
    for (const struct escape *escape = escapes->list; escape < escapes->list + escapes->n_escapes; escape++) {
        member.is_impossible |= is_about(compiler, escape->rule, RULE_REQUIRED, key);
        if (is_about(compiler, escape->rule, RULE_PROPERTY, key))
            compiler_exclude(compiler, &member, escape->rule->child);
    }
    int value = compiler_find_union(compiler, &member);
    edge.node = value;
    object->n_edges++;
    return value < 0 ? -1 : compiler_add_edge(compiler, edge);
}

/* Where the schema's text has the key, which is added unless the object has it already; or -1. */
static int find_key(struct compiler *compiler, const struct schema_node *object, struct slice key)
{
    struct schema *schema = compiler->schema;
    compiler->n_steps_left -= object->n_edges / COMPARISONS_PER_STEP;
    for (const struct schema_edge *edge = schema_edges(schema, object);
         edge < schema_edges(schema, object) + object->n_edges; edge++)
        if (slice_equals((struct slice){ schema->text + edge->text, edge->n_bytes - strlen(": ") }, key))
            return edge->text;
    int start = rules_add_text(schema, key, compiler->err);
    return start < 0 || rules_add_text(schema, slice_of(": "), compiler->err) < 0 ? -1 : start;
}

/* Where propertyNames is an enum, its names are as good as declared. */
static int add_listed_keys(struct compiler *compiler, const struct conjunction *all,
                           const struct escapes *escapes, struct schema_node *object, struct slice list)
{
    struct schema *schema = compiler->schema;
    for (struct json_cursor name = { .rest = list }; json_text_next(&name);) {
        if (name.value.text[0] != '"')
            continue;
        int start = find_key(compiler, object, name.value);
        if (start < 0)
            return error_blame(compiler->err, "schema");
        if (add_property(compiler, all, escapes, object,
                         (struct slice){ schema->text + start, name.value.n_bytes }, false) < 0)
            return -1;
    }
    return 0;
}

static int add_properties(struct compiler *compiler, const struct conjunction *all,
                          const struct escapes *escapes, struct schema_node *object)
{
    static const enum rule_kind kinds[] = { RULE_PROPERTY, RULE_REQUIRED };
    for (size_t i = 0; i < 2; i++)
        FOR_ALL_RULES (rule, compiler, all)
            if (rule->kind == kinds[i] &&
                add_property(compiler, all, escapes, object, rule_text(compiler->schema, rule),
                             rule->kind == RULE_REQUIRED) < 0)
                return -1;
    for (const struct escape *escape = escapes->list; escape < escapes->list + escapes->n_escapes; escape++)
        if (add_property(compiler, all, escapes, object, rule_text(compiler->schema, escape->rule),
                         escape->is_required) < 0)
            return -1;
    return 0;
}

/* --- Other keys --- */

/* Adds an edge for the keys that match a RULE_PATTERN_PROPERTY, or with NULL for those that match none. */
static int add_key(struct compiler *compiler, const struct conjunction *all, const struct conjunction *names,
                   const struct rule *matched)
{
    struct pattern_list patterns = { 0 };
    struct conjunction member = { 0 };
    for (size_t i = 0; i < all->n_subschemas; i++) {
        bool has_patterns = false;
        FOR_RULES (rule, compiler->schema, all->subschemas[i]) {
            bool is_pattern = rule->kind == RULE_PATTERN_PROPERTY;
            if (is_pattern && (!matched || rule == matched))
                pattern_list_add(&patterns, rule_text(compiler->schema, rule).text, !matched);
            if (rule == matched || (rule->kind == RULE_ADDITIONAL_PROPERTIES && !(matched && has_patterns)))
                compiler_conjoin(compiler, &member, rule->child);
            has_patterns |= is_pattern;
            compiler->n_steps_left--;
        }
    }
    const struct rule *rest = compiler_find_rule(compiler, all, RULE_UNEVALUATED_PROPERTIES);
    if (rest && !matched && !compiler_find_rule(compiler, all, RULE_ADDITIONAL_PROPERTIES))
        compiler_conjoin(compiler, &member, rest->child);
    if (member.is_impossible)
        return 0;
    struct schema_node key = compiler_string(compiler, names, patterns);
    int value = compiler_find_union(compiler, &member);
    key.kind = NODE_KEY;
    key.child = value;
    int index = value < 0 ? -1 : compiler_add_node(compiler, &key);
    return index < 0 ? -1 : compiler_add_edge(compiler, (struct schema_edge){ .node = index });
}

/* Keys that nobody asked for would be valid, but only waste tokens and surprise the reader. */
static bool wants_any_key(struct compiler *compiler, const struct conjunction *all,
                          const struct schema_node *object)
{
    if (compiler_find_rule(compiler, all, RULE_ADDITIONAL_PROPERTIES) ||
        compiler_find_rule(compiler, all, RULE_UNEVALUATED_PROPERTIES))
        return true;
    if (compiler_find_rule(compiler, all, RULE_PATTERN_PROPERTY))
        return false;
    return object->count.min > object->n_edges || !(compiler_find_rule(compiler, all, RULE_PROPERTY) ||
                                                    compiler_find_rule(compiler, all, RULE_NO_PROPERTY));
}

/* Returns the object's child. */
static int add_keys(struct compiler *compiler, const struct conjunction *all, const struct conjunction *names,
                    const struct schema_node *object)
{
    struct schema_node keys = { .kind = NODE_KEYS, .first_edge = compiler->schema->n_edges };
    if (!compiler_listed(compiler, names).text && compiler_types(compiler, names) & TYPE_STRING) {
        FOR_ALL_RULES (rule, compiler, all)
            if (rule->kind == RULE_PATTERN_PROPERTY && add_key(compiler, all, names, rule) < 0)
                return -1;
        if (wants_any_key(compiler, all, object) && add_key(compiler, all, names, NULL) < 0)
            return -1;
    }
    keys.n_edges = compiler->schema->n_edges - keys.first_edge;
    return keys.n_edges > 0 ? compiler_add_node(compiler, &keys)
                            : compiler_find_union(compiler, &(struct conjunction){ .is_impossible = true });
}

static int add_object(struct compiler *compiler, const struct conjunction *all, const struct escapes *escapes)
{
    struct schema_node node = { .kind = NODE_OBJECT, .first_edge = compiler->schema->n_edges };
    struct conjunction names = { 0 };
    compiler_narrow_count(compiler, all, RULE_MIN_PROPERTIES, &node);
    FOR_ALL_RULES (rule, compiler, all)
        if (rule->kind == RULE_PROPERTY_NAMES)
            compiler_conjoin(compiler, &names, rule->child);
    struct slice listed = compiler_listed(compiler, &names);
    if (add_properties(compiler, all, escapes, &node) < 0 ||
        (listed.text && add_listed_keys(compiler, all, escapes, &node, listed) < 0))
        return -1;
    int child = add_keys(compiler, all, &names, &node);
    node.child = child;
    return child < 0 ? -1 : compiler_add_alternative(compiler, &node);
}

/* --- Exclusions --- */

/* As far as its types and its enum show. */
static bool is_empty(struct compiler *compiler, const struct conjunction *all)
{
    struct json_cursor item = { .rest = compiler_listed(compiler, all) };
    if (!item.rest.text)
        return compiler_types(compiler, all) == 0;
    while (compiler->n_steps_left >= 0 && json_text_next(&item))
        if (compiler_allows(compiler, all, item.value))
            return false;
    return true;
}

/* Whether the objects cannot satisfy the subschema anyway, as when a tag tells them apart. */
static bool are_apart(struct compiler *compiler, const struct conjunction *all, size_t subschema)
{
    struct conjunction both = *all;
    compiler_conjoin(compiler, &both, subschema);
    FOR_ALL_RULES (rule, compiler, &both) {
        if (rule->kind != RULE_REQUIRED || compiler->n_steps_left < 0)
            continue;
        struct conjunction member = member_of(compiler, &both, rule_text(compiler->schema, rule));
        if (is_empty(compiler, &member))
            return true;
    }
    return !(compiler_types(compiler, &both) & TYPE_OBJECT);
}

/* Whether the objects declare the key of a RULE_PROPERTY, and may give it a value that the rule forbids. */
static bool can_break(struct compiler *compiler, const struct conjunction *all, const struct rule *property)
{
    struct slice key = rule_text(compiler->schema, property);
    const struct rule *first = compiler->schema->rules + property->child;
    if (!has_rule(compiler, all, RULE_PROPERTY, key) && !has_rule(compiler, all, RULE_REQUIRED, key))
        return false;
    struct conjunction member = member_of(compiler, all, key);
    return first->kind != RULE_TYPE
               ? first->kind != RULE_END
               : first[1].kind != RULE_END || compiler_types(compiler, &member) & ~first->number;
}

/* Lists the ways to fail an excluded subschema, of which an object must take one. 0 where they are too many
 * or cannot all be told, so that a list would rule out valid objects. */
static size_t list_ways(struct compiler *compiler, const struct conjunction *all, size_t subschema,
                        struct escape *ways)
{
    struct conjunction other = { 0 };
    size_t n_ways = 0;
    compiler_conjoin(compiler, &other, subschema);
    FOR_ALL_RULES (rule, compiler, &other) {
        struct slice key = rule_text(compiler->schema, rule);
        bool is_about_key = rule_names_key(rule);
        bool is_way = rule->kind == RULE_PROPERTY
                          ? can_break(compiler, all, rule)
                          : is_about_key && !has_rule(compiler, all, RULE_REQUIRED, key);
        bool is_idle = rule->kind == RULE_TYPE || rule->kind == RULE_ALL_OF ||
                       rule->kind == RULE_NO_PROPERTY || !(rule_types(rule) & TYPE_OBJECT);
        if ((!is_about_key && !is_idle) || (is_way && n_ways == MAX_WAYS))
            return 0;
        if (is_way)
            ways[n_ways++] = (struct escape){ rule, rule->kind == RULE_PROPERTY };
    }
    return n_ways;
}

/* Adds an object for each way to escape the excluded subschemas from this one on. */
static int add_escaping(struct compiler *compiler, const struct conjunction *all, struct escapes escapes,
                        size_t index)
{
    if (index == all->n_excluded)
        return add_object(compiler, all, &escapes);
    struct escape ways[MAX_WAYS];
    size_t n_ways = are_apart(compiler, all, all->excluded[index])
                        ? 0
                        : list_ways(compiler, all, all->excluded[index], ways);
    if (n_ways == 0 || escapes.n_ways * n_ways > MAX_WAYS)
        return add_escaping(compiler, all, escapes, index + 1);
    escapes.n_ways *= n_ways;
    escapes.n_escapes++;
    for (size_t i = 0; i < n_ways; i++) {
        escapes.list[escapes.n_escapes - 1] = ways[i];
        if (add_escaping(compiler, all, escapes, index + 1) < 0)
            return -1;
    }
    return 0;
}

int compiler_add_objects(struct compiler *compiler, const struct conjunction *all)
{
    return add_escaping(compiler, all, (struct escapes){ .n_ways = 1 }, 0);
}
