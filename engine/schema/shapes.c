/* Nodes for the values that meet a set of demands: one for each type, or the literals of an enum. */
#include <float.h>
#include <math.h>

#include "schema/compiler.h"
#include "schema/numeral.h"
#include "schema/validate.h"

#define SPELT_BYTES_PER_STEP 4 /* a list of numbers is copied, written and read again */

static unsigned topics_of(const struct demands *demands)
{
    unsigned topics = 0;
    for (size_t i = 0; i < demands->n_parts; i++)
        topics |= keywords_topics(demands->parts[i]);
    return topics;
}

/* Whoever lists properties and forgets the type wants an object, though a string would be valid too. */
static unsigned types_of(const struct demands *demands, bool infers)
{
    unsigned types = TYPE_ANY, topics = topics_of(demands);
    for (size_t i = 0; i < demands->n_parts; i++) {
        unsigned stated = keywords_types(demands->parts[i]);
        types &= stated ? stated : TYPE_ANY;
        infers &= !stated;
    }
    unsigned implied = (topics & ABOUT_OBJECT ? TYPE_OBJECT : 0) | (topics & ABOUT_ARRAY ? TYPE_ARRAY : 0);
    return infers && implied ? implied : types;
}

static struct schema_node ranged_node(const struct demands *demands, enum node_kind kind)
{
    struct schema_node node = { .kind = kind, .count = { 0, UINT32_MAX } };
    if (kind == NODE_INTEGER)
        node = (struct schema_node){ .kind = kind, .integer = { INT64_MIN, INT64_MAX } };
    if (kind == NODE_DECIMAL)
        node = (struct schema_node){ .kind = kind, .decimal = { -DBL_MAX, DBL_MAX } };
    for (size_t i = 0; i < demands->n_parts; i++)
        keywords_narrow(demands->parts[i], &node);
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
    compiler->literals[compiler->n_literals] = (struct schema_link){ 0 };
    return compiler_add_text(compiler, text, &compiler->literals[compiler->n_literals++]);
}

static int add_value(struct compiler *compiler, const json_t *value, const json_t *part)
{
    char text[SCHEMA_MAX_LITERAL_BYTES];
    size_t n_bytes = validate_spell(value, text);
    if (n_bytes == 0)
        return compiler_fail(compiler, part, "a value of enum or const may have %d bytes",
                             SCHEMA_MAX_LITERAL_BYTES);
    if (compiler_spend(compiler, n_bytes / (json_is_string(value) ? ITEMS_PER_STEP : SPELT_BYTES_PER_STEP)) <
        0)
        return -1;
    return add_literal(compiler, (struct slice){ text, n_bytes });
}

static bool are_equal(const json_t *a, const json_t *b)
{
    int64_t first, second;
    return numeral_is_integer(a, &first) && numeral_is_integer(b, &second) ? first == second
                                                                           : json_equal(a, b);
}

/* Whether the part's enum and const, as far as it has them, allow a value that was taken from `source`. */
static bool lists(struct compiler *compiler, const json_t *part, const json_t *source, const json_t *value)
{
    const json_t *list = part == source ? NULL : json_object_get(part, "enum");
    const json_t *only = json_object_get(part, "const");
    size_t i = 0;
    while (i < json_array_size(list) && !are_equal(json_array_get(list, i), value))
        i++;
    compiler->n_steps += 1 + i / ITEMS_PER_STEP;
    return (!list || i < json_array_size(list)) && (!only || are_equal(only, value));
}

static bool fits_range(const struct demands *demands, enum node_kind kind, const json_t *value)
{
    struct schema_node node = ranged_node(demands, kind);
    return validate_scalar(&node, value);
}

static bool meets_other_keywords(const struct demands *demands, const json_t *value)
{
    unsigned types = types_of(demands, false);
    int64_t integer;
    if (numeral_is_integer(value, &integer))
        return types & TYPE_INTEGER && fits_range(demands, NODE_INTEGER, value);
    if (json_is_real(value))
        return types & TYPE_DECIMAL && fits_range(demands, NODE_DECIMAL, value);
    if (json_is_string(value))
        return types & TYPE_STRING && fits_range(demands, NODE_STRING, value);
    if (json_is_array(value) || json_is_object(value))
        return types & (json_is_array(value) ? TYPE_ARRAY : TYPE_OBJECT);
    return types & (json_is_null(value) ? TYPE_NULL : TYPE_BOOLEAN);
}

static int add_listed(struct compiler *compiler, const struct demands *demands, const json_t *part)
{
    const json_t *list = json_object_get(part, "enum");
    compiler->is_scored |= list != NULL;
    for (size_t i = 0; i < (list ? json_array_size(list) : 1); i++) {
        const json_t *value = list ? json_array_get(list, i) : json_object_get(part, "const");
        unsigned topic = json_is_array(value) ? ABOUT_ARRAY : json_is_object(value) ? ABOUT_OBJECT : 0;
        if (topics_of(demands) & topic)
            return compiler_fail(
                compiler, part,
                "an object or array in \"%s\" is not supported beside keywords for its members",
                list ? "enum" : "const");
        bool is_allowed = meets_other_keywords(demands, value);
        for (size_t j = 0; is_allowed && j < demands->n_parts; j++)
            is_allowed = lists(compiler, demands->parts[j], part, value);
        if (compiler_spend(compiler, 1 + json_string_length(value) / BYTES_PER_STEP) < 0 ||
            (is_allowed && add_value(compiler, value, part) < 0))
            return -1;
    }
    return 0;
}

/* A range so narrow or so far out that no plain numeral lies in it is served by its end nearest to zero. */
static int add_decimals(struct compiler *compiler, const struct demands *demands)
{
    struct schema_node node = ranged_node(demands, NODE_DECIMAL),
                       integers = ranged_node(demands, NODE_INTEGER);
    char text[NUMERAL_MAX_BYTES];
    if (numeral_finish(&(struct numeral){ 0 }, &node, text) >= 0)
        return compiler_add_alternative(compiler, &node);
    double end = node.decimal.min > 0 ? node.decimal.min : node.decimal.max;
    /* Between these two a bound may be an integer that no double equals. */
    bool is_inexact = fabs(end) >= 0x1p53 && fabs(end) <= 0x1p63;
    if (node.decimal.min > node.decimal.max || integers.integer.min <= integers.integer.max || is_inexact)
        return 0;
    json_t *value = json_real(end);
    int result =
        value ? add_value(compiler, value, NULL) : error_set(compiler->err, ERR_MEMORY, "out of memory");
    json_decref(value);
    return result;
}

static int add_array(struct compiler *compiler, const struct demands *demands)
{
    struct demands items = { .document = demands->document };
    for (size_t i = 0; i < demands->n_parts; i++)
        if (compiler_demand(compiler, &items, json_object_get(demands->parts[i], "items")) < 0)
            return -1;
    struct schema_node node = ranged_node(demands, NODE_ARRAY);
    int child = compiler_find_union(compiler, &items);
    node.child = child;
    return child < 0 ? -1 : compiler_add_alternative(compiler, &node);
}

/* The union for the value of this key, or with NULL of any key that no part declares. */
static int find_member(struct compiler *compiler, const struct demands *demands, const char *key)
{
    struct demands member = { .document = demands->document };
    bool is_closed = false, is_opened = false;
    for (size_t i = 0; i < demands->n_parts; i++) {
        const json_t *properties = json_object_get(demands->parts[i], "properties");
        const json_t *others = json_object_get(demands->parts[i], "additionalProperties");
        const json_t *declared = key ? json_object_get(properties, key) : NULL;
        if (compiler_demand(compiler, &member, declared ? declared : others) < 0)
            return -1;
        is_closed |= properties != NULL;
        is_opened |= others != NULL;
    }
    /* Keys that nobody asked for would be valid, but only waste tokens and surprise the reader. */
    member.is_impossible |= !key && is_closed && !is_opened;
    return compiler_find_union(compiler, &member);
}

static int add_property(struct compiler *compiler, const struct demands *demands, struct schema_node *object,
                        const char *key, bool is_required)
{
    char text[SCHEMA_MAX_LITERAL_BYTES];
    size_t n_bytes = validate_spell_key(key, text);
    if (n_bytes == 0)
        return compiler_fail(compiler, NULL, "a key may have %d bytes", SCHEMA_MAX_LITERAL_BYTES);
    if (compiler_spend(compiler, 1 + n_bytes / ITEMS_PER_STEP) < 0)
        return -1;
    struct schema_link *links = compiler->schema->links + object->first_link;
    for (size_t i = 0; i < object->n_links; i++) {
        if (slice_equals(schema_text(compiler->schema, &links[i]), (struct slice){ text, n_bytes })) {
            links[i].is_required |= is_required;
            return 0;
        }
    }
    int value = find_member(compiler, demands, key);
    struct schema_link link = { .node = value, .is_required = is_required };
    if (value < 0 || compiler_add_text(compiler, (struct slice){ text, n_bytes }, &link) < 0)
        return -1;
    object->n_links++;
    return compiler_add_link(compiler, link);
}

static int add_object(struct compiler *compiler, const struct demands *demands)
{
    struct schema_node node = { .kind = NODE_OBJECT, .first_link = compiler->schema->n_links };
    for (size_t i = 0; i < demands->n_parts; i++) {
        json_t *properties = json_object_get(demands->parts[i], "properties");
        for (void *at = json_object_iter(properties); at; at = json_object_iter_next(properties, at))
            if (add_property(compiler, demands, &node, json_object_iter_key(at), false) < 0)
                return -1;
    }
    for (size_t i = 0; i < demands->n_parts; i++) {
        const json_t *required = json_object_get(demands->parts[i], "required");
        for (size_t j = 0; j < json_array_size(required); j++)
            if (add_property(compiler, demands, &node, json_string_value(json_array_get(required, j)), true) <
                0)
                return -1;
    }
    int child = find_member(compiler, demands, NULL);
    node.child = child;
    return child < 0 ? -1 : compiler_add_alternative(compiler, &node);
}

static int add_type(struct compiler *compiler, const struct demands *demands, enum type_bit type)
{
    if (type == TYPE_NULL)
        return add_literal(compiler, slice_of("null"));
    if (type == TYPE_BOOLEAN) {
        compiler->is_scored = true;
        return add_literal(compiler, slice_of("true")) < 0 ? -1 : add_literal(compiler, slice_of("false"));
    }
    if (type == TYPE_DECIMAL)
        return add_decimals(compiler, demands);
    if (type == TYPE_ARRAY)
        return add_array(compiler, demands);
    if (type == TYPE_OBJECT)
        return add_object(compiler, demands);
    struct schema_node node = ranged_node(demands, type == TYPE_STRING ? NODE_STRING : NODE_INTEGER);
    return compiler_add_alternative(compiler, &node);
}

int shapes_add(struct compiler *compiler, const struct demands *demands)
{
    for (size_t i = 0; i < demands->n_parts; i++)
        if (json_object_get(demands->parts[i], "enum") || json_object_get(demands->parts[i], "const"))
            return add_listed(compiler, demands, demands->parts[i]);
    unsigned types = types_of(demands, true);
    for (unsigned type = 1; type < TYPE_ANY; type *= 2)
        if (types & type && add_type(compiler, demands, type) < 0)
            return -1;
    return 0;
}
