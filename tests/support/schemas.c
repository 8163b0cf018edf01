/* Random schemas favour what is hard: names that start alike, escapes, narrow ranges, and recursion. */
#include "tests/support/schemas.h"

#include "base/util.h"
#include "tests/support/support.h"

static const char *const names[] = { "a",   "ab",   "abc",     "",       "high", "highest", "high pressure",
                                     "né",  "泵",   "a\"b",    "a\\b",   "a/~b", "\n",      "\x01",
                                     "🔧 x", "n/a.", "e\u0301", "<think>" };

static int below(uint64_t *seed, size_t n)
{
    return (int)(support_random(seed) % n);
}

static const char *random_name(uint64_t *seed)
{
    return names[below(seed, COUNT_OF(names))];
}

static json_t *random_value(uint64_t *seed)
{
    static const char *const others[] = { "1",    "12",    "1.5",  "-1",      "0.1",          "1e300",
                                          "true", "false", "null", "[1, []]", "{\"k\": 0.1}", "[]" };
    if (below(seed, 3) > 0)
        return json_string(random_name(seed));
    return json_loads(others[below(seed, COUNT_OF(others))], JSON_DECODE_ANY, NULL);
}

static void set_often(uint64_t *seed, json_t *schema, const char *keyword, json_t *value)
{
    if (below(seed, 3) > 0)
        json_object_set(schema, keyword, value);
    json_decref(value);
}

static json_t *with_counts(uint64_t *seed, json_t *schema, const char *min_keyword, const char *max_keyword,
                           size_t spread)
{
    int min = below(seed, spread);
    set_often(seed, schema, min_keyword, json_integer(min));
    set_often(seed, schema, max_keyword, json_integer(min + below(seed, 2 * spread)));
    return schema;
}

static json_t *random_integer(uint64_t *seed)
{
    static const json_int_t starts[] = { -1000,           -12,          -3, 0, 7, 95, 9007199254740990,
                                         INT64_MAX - 999, INT64_MIN + 1 };
    json_int_t min = starts[below(seed, COUNT_OF(starts))] + below(seed, 5);
    json_int_t max = min + below(seed, below(seed, 2) ? 4 : 900);
    int is_open_below = below(seed, 2), is_open_above = below(seed, 2);
    json_t *schema = json_pack("{ss}", "type", "integer");
    set_often(seed, schema, is_open_below ? "exclusiveMinimum" : "minimum",
              json_integer(min - is_open_below));
    set_often(seed, schema, is_open_above ? "exclusiveMaximum" : "maximum",
              json_integer(max + is_open_above));
    return schema;
}

static json_t *random_number(uint64_t *seed)
{
    static const double scales[] = { 1e-9, 0.001, 0.1, 1, 1, 12.5, 1e6, 1e30 };
    double scale = scales[below(seed, COUNT_OF(scales))], min = (below(seed, 41) - 20) * scale;
    double max = min + scale * (1 + below(seed, 9));
    json_t *schema = json_pack("{ss}", "type", "number");
    set_often(seed, schema, below(seed, 2) ? "exclusiveMinimum" : "minimum", json_real(min));
    set_often(seed, schema, below(seed, 2) ? "exclusiveMaximum" : "maximum", json_real(max));
    return schema;
}

static json_t *random_part(uint64_t *seed, int depth);

static json_t *random_object(uint64_t *seed, int depth)
{
    json_t *properties = json_object(), *required = json_object(), *list = json_array();
    for (int i = below(seed, 5); i > 0; i--) {
        const char *name = random_name(seed);
        json_object_set_new(properties, name, random_part(seed, depth + 1));
        if (below(seed, 2) && !json_object_get(required, name)) {
            json_object_set_new(required, name, json_true());
            json_array_append_new(list, json_string(name));
        }
    }
    json_decref(required);
    json_t *schema = json_pack("{ss so so}", "type", "object", "properties", properties, "required", list);
    set_often(seed, schema, "additionalProperties",
              below(seed, 2) ? json_boolean(below(seed, 2)) : random_part(seed, depth + 1));
    return schema;
}

static json_t *random_list(uint64_t *seed, int depth, bool of_values)
{
    json_t *list = json_array();
    for (int i = below(seed, of_values ? 6 : 3); i >= 0; i--)
        json_array_append_new(list, of_values ? random_value(seed) : random_part(seed, depth + 1));
    return list;
}

static json_t *random_leaf(uint64_t *seed)
{
    switch (below(seed, 10)) {
    case 0:
        return random_integer(seed);
    case 1:
        return random_number(seed);
    case 2:
    case 3:
        return json_pack("{so}", "enum", random_list(seed, 0, true));
    case 4:
        return json_pack("{so}", "const", random_value(seed));
    case 5:
        return json_pack("{ss}", "type", below(seed, 4) ? "boolean" : "null");
    case 6:
        return below(seed, 3) ? json_pack("{s[sss] si}", "type", "null", "integer", "string", "maxLength", 2)
                              : json_object();
    default:
        return with_counts(seed, json_pack("{ss}", "type", "string"), "minLength", "maxLength", 6);
    }
}

/* References lead to the root, beside a way out, or to a definition that has none. */
static json_t *random_part(uint64_t *seed, int depth)
{
    switch (depth >= 3 ? 9 : below(seed, 6 + 3 * depth)) {
    case 0:
    case 1:
        return random_object(seed, depth);
    case 2:
        return with_counts(seed, json_pack("{ss so}", "type", "array", "items", random_part(seed, depth + 1)),
                           "minItems", "maxItems", 3);
    case 3:
        return json_pack("{so}", "anyOf", random_list(seed, depth, false));
    case 4:
        return below(seed, 2)
                   ? json_pack("{ss ss}", "$ref", "#/$defs/leaf", "description", "shared")
                   : json_pack("{ss s{ss} si}", "type", "array", "items", "$ref", "#", "maxItems", 2);
    default:
        return random_leaf(seed);
    }
}

json_t *schemas_random(uint64_t *seed)
{
    json_t *schema = random_part(seed, 0);
    json_object_set_new(schema, "$defs", json_pack("{so}", "leaf", random_leaf(seed)));
    return schema;
}

const char *schemas_quote(const char *text)
{
    char *quoted = support_format("%s", text);
    for (char *at = quoted; (at = strchr(at, '\''));)
        *at = '"';
    return quoted;
}

const struct schema *schemas_compile(const char *text)
{
    static struct schema schema;
    struct error err;
    if (schema_compile(&schema, schemas_quote(text), &err) < 0)
        fail_msg("%s: %s", text, err.text);
    return &schema;
}

const struct matcher *schemas_follow(const struct schema *schema, struct slice text)
{
    static struct matcher matchers[2];
    matcher_start(&matchers[0], schema);
    for (size_t i = 0; i < text.n_bytes; i++)
        if (!matcher_step(&matchers[i % 2], text.text[i], &matchers[1 - i % 2]))
            return NULL;
    return &matchers[text.n_bytes % 2];
}

bool schemas_match(const struct schema *schema, const char *text)
{
    const struct matcher *matcher = schemas_follow(schema, slice_of(text));
    return matcher && matcher_may_end(matcher);
}
