/* Nodes for the values that meet a conjunction: one for each type, or the literals of an enum. */
#include <float.h>

#include "schema/compiler.h"
#include "schema/lexer.h"

#define FORMATTED_BYTES_PER_STEP 4 /* a list of numbers is copied, written and read again */

static unsigned classes_of(const struct conjunction *all)
{
    unsigned classes = 0;
    for (size_t i = 0; i < all->n_subschemas; i++)
        classes |= keywords_classes(all->subschemas[i]);
    return classes;
}

/* Whoever lists properties and forgets the type wants an object, though a string would be valid too. */
static unsigned types_of(const struct conjunction *all, bool infers)
{
    unsigned types = TYPE_ANY, classes = classes_of(all);
    for (size_t i = 0; i < all->n_subschemas; i++) {
        unsigned stated = keywords_types(all->subschemas[i]);
        types &= stated ? stated : TYPE_ANY;
        infers &= !stated;
    }
    unsigned implied =
        (classes & KEYWORD_OBJECT ? TYPE_OBJECT : 0) | (classes & KEYWORD_ARRAY ? TYPE_ARRAY : 0);
    return infers && implied ? implied : types;
}

static struct schema_node ranged_node(const struct conjunction *all, enum node_kind kind)
{
    struct schema_node node = { .kind = kind, .count = { 0, UINT32_MAX } };
    if (kind == NODE_INTEGER)
        node = (struct schema_node){ .kind = kind, .integer = { INT64_MIN, INT64_MAX } };
    if (kind == NODE_DECIMAL)
        node = (struct schema_node){ .kind = kind, .decimal = { -DBL_MAX, DBL_MAX } };
    for (size_t i = 0; i < all->n_subschemas; i++)
        keywords_narrow(all->subschemas[i], &node);
    return node;
}

static int add_literal(struct compiler *compiler, struct slice text)
{
    for (size_t i = 0; i < compiler->n_literals; i++)
        if (slice_equals(text, schema_text(compiler->schema, &compiler->literals[i])))
            return 0;
    if (compiler->n_literals == SCHEMA_MAX_LITERALS)
        return compiler_fail(compiler, NULL, "it is too large: an enum may have %d values",
                             SCHEMA_MAX_LITERALS);
    compiler->literals[compiler->n_literals] = (struct schema_edge){ 0 };
    return compiler_add_text(compiler, text, &compiler->literals[compiler->n_literals++]);
}

static int add_value(struct compiler *compiler, const json_t *value, const json_t *subschema)
{
    char text[SCHEMA_MAX_LITERAL_BYTES];
    size_t n_bytes = schema_format_literal(value, text);
    if (n_bytes == 0)
        return compiler_fail(compiler, subschema, "a value of enum or const may have %d bytes",
                             SCHEMA_MAX_LITERAL_BYTES);
    if (compiler_spend(compiler,
                       n_bytes / (json_is_string(value) ? ITEMS_PER_STEP : FORMATTED_BYTES_PER_STEP)) < 0)
        return -1;
    return add_literal(compiler, (struct slice){ text, n_bytes });
}

static bool are_equal(const json_t *a, const json_t *b)
{
    int64_t first, second;
    return number_is_integer(a, &first) && number_is_integer(b, &second) ? first == second : json_equal(a, b);
}

/* Whether the subschema's enum and const, as far as it has them, allow a value that was taken from
 * `origin`. */
static bool lists(struct compiler *compiler, const json_t *subschema, const json_t *origin,
                  const json_t *value)
{
    const json_t *list = subschema == origin ? NULL : json_object_get(subschema, "enum");
    const json_t *only = json_object_get(subschema, "const");
    size_t i = 0;
    while (i < json_array_size(list) && !are_equal(json_array_get(list, i), value))
        i++;
    compiler->n_steps += 1 + i / ITEMS_PER_STEP;
    return (!list || i < json_array_size(list)) && (!only || are_equal(only, value));
}

static bool fits_range(const struct conjunction *all, enum node_kind kind, const json_t *value)
{
    struct schema_node node = ranged_node(all, kind);
    return schema_node_accepts(&node, value);
}

static bool meets_other_keywords(const struct conjunction *all, const json_t *value)
{
    unsigned types = types_of(all, false);
    int64_t integer;
    if (number_is_integer(value, &integer))
        return types & TYPE_INTEGER && fits_range(all, NODE_INTEGER, value);
    if (json_is_real(value))
        return types & TYPE_DECIMAL && fits_range(all, NODE_DECIMAL, value);
    if (json_is_string(value))
        return types & TYPE_STRING && fits_range(all, NODE_STRING, value);
    if (json_is_array(value) || json_is_object(value))
        return types & (json_is_array(value) ? TYPE_ARRAY : TYPE_OBJECT);
    return types & (json_is_null(value) ? TYPE_NULL : TYPE_BOOLEAN);
}

static int add_listed(struct compiler *compiler, const struct conjunction *all, const json_t *subschema)
{
    const json_t *list = json_object_get(subschema, "enum");
    compiler->is_scored |= list != NULL;
    for (size_t i = 0; i < (list ? json_array_size(list) : 1); i++) {
        const json_t *value = list ? json_array_get(list, i) : json_object_get(subschema, "const");
        unsigned class_bit = json_is_array(value)    ? KEYWORD_ARRAY
                             : json_is_object(value) ? KEYWORD_OBJECT
                                                     : 0;
        if (classes_of(all) & class_bit)
            return compiler_fail(
                compiler, subschema,
                "an object or array in \"%s\" is not supported beside keywords for its members",
                list ? "enum" : "const");
        bool is_allowed = meets_other_keywords(all, value);
        for (size_t j = 0; is_allowed && j < all->n_subschemas; j++)
            is_allowed = lists(compiler, all->subschemas[j], subschema, value);
        if (compiler_spend(compiler, 1 + json_string_length(value) / BYTES_PER_STEP) < 0 ||
            (is_allowed && add_value(compiler, value, subschema) < 0))
            return -1;
    }
    return 0;
}

static int add_array(struct compiler *compiler, const struct conjunction *all)
{
    struct conjunction items = { .document = all->document };
    for (size_t i = 0; i < all->n_subschemas; i++)
        if (compiler_conjoin(compiler, &items, json_object_get(all->subschemas[i], "items")) < 0)
            return -1;
    struct schema_node node = ranged_node(all, NODE_ARRAY);
    int child = compiler_find_union(compiler, &items);
    node.child = child;
    return child < 0 ? -1 : compiler_add_alternative(compiler, &node);
}

/* The union for the value of this key, or with NULL of any key that no subschema declares. */
static int find_member(struct compiler *compiler, const struct conjunction *all, const char *key)
{
    struct conjunction member = { .document = all->document };
    bool is_closed = false, is_opened = false;
    for (size_t i = 0; i < all->n_subschemas; i++) {
        const json_t *properties = json_object_get(all->subschemas[i], "properties");
        const json_t *others = json_object_get(all->subschemas[i], "additionalProperties");
        const json_t *declared = key ? json_object_get(properties, key) : NULL;
        if (compiler_conjoin(compiler, &member, declared ? declared : others) < 0)
            return -1;
        is_closed |= properties != NULL;
        is_opened |= others != NULL;
    }
    /* Keys that nobody asked for would be valid, but only waste tokens and surprise the reader. */
    member.is_impossible |= !key && is_closed && !is_opened;
    return compiler_find_union(compiler, &member);
}

static int add_property(struct compiler *compiler, const struct conjunction *all, struct schema_node *object,
                        const char *key, bool is_required)
{
    char text[SCHEMA_MAX_LITERAL_BYTES];
    size_t n_bytes = schema_format_key(key, text);
    if (n_bytes == 0)
        return compiler_fail(compiler, NULL, "a key may have %d bytes", SCHEMA_MAX_LITERAL_BYTES);
    if (compiler_spend(compiler, 1 + n_bytes / ITEMS_PER_STEP) < 0)
        return -1;
    struct schema_edge *edges = compiler->schema->edges + object->first_edge;
    for (size_t i = 0; i < object->n_edges; i++) {
        if (slice_equals(schema_text(compiler->schema, &edges[i]), (struct slice){ text, n_bytes })) {
            edges[i].is_required |= is_required;
            return 0;
        }
    }
    int value = find_member(compiler, all, key);
    struct schema_edge edge = { .node = value, .is_required = is_required };
    if (value < 0 || compiler_add_text(compiler, (struct slice){ text, n_bytes }, &edge) < 0)
        return -1;
    object->n_edges++;
    return compiler_add_edge(compiler, edge);
}

static int add_object(struct compiler *compiler, const struct conjunction *all)
{
    struct schema_node node = { .kind = NODE_OBJECT, .first_edge = compiler->schema->n_edges };
    for (size_t i = 0; i < all->n_subschemas; i++) {
        json_t *properties = json_object_get(all->subschemas[i], "properties");
        for (void *at = json_object_iter(properties); at; at = json_object_iter_next(properties, at))
            if (add_property(compiler, all, &node, json_object_iter_key(at), false) < 0)
                return -1;
    }
    for (size_t i = 0; i < all->n_subschemas; i++) {
        const json_t *required = json_object_get(all->subschemas[i], "required");
        for (size_t j = 0; j < json_array_size(required); j++)
            if (add_property(compiler, all, &node, json_string_value(json_array_get(required, j)), true) < 0)
                return -1;
    }
    int child = find_member(compiler, all, NULL);
    node.child = child;
    return child < 0 ? -1 : compiler_add_alternative(compiler, &node);
}

static int add_type(struct compiler *compiler, const struct conjunction *all, enum type_bit type)
{
    if (type == TYPE_NULL)
        return add_literal(compiler, slice_of("null"));
    if (type == TYPE_BOOLEAN) {
        compiler->is_scored = true;
        return add_literal(compiler, slice_of("true")) < 0 ? -1 : add_literal(compiler, slice_of("false"));
    }
    if (type == TYPE_ARRAY)
        return add_array(compiler, all);
    if (type == TYPE_OBJECT)
        return add_object(compiler, all);
    struct schema_node node = ranged_node(all, type == TYPE_STRING    ? NODE_STRING
                                               : type == TYPE_DECIMAL ? NODE_DECIMAL
                                                                      : NODE_INTEGER);
    return compiler_add_alternative(compiler, &node);
}

int compiler_add_types(struct compiler *compiler, const struct conjunction *all)
{
    for (size_t i = 0; i < all->n_subschemas; i++)
        if (json_object_get(all->subschemas[i], "enum") || json_object_get(all->subschemas[i], "const"))
            return add_listed(compiler, all, all->subschemas[i]);
    unsigned types = types_of(all, true);
    for (unsigned type = 1; type < TYPE_ANY; type *= 2)
        if (types & type && add_type(compiler, all, type) < 0)
            return -1;
    return 0;
}
