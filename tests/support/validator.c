/* Each keyword as the specification words it. test_schema_suite.c holds it to the JSON Schema Test Suite, and
 * tools/verify/check_answers.py to Python's jsonschema. */
#include "tests/support/validator.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/support.h"

/* A long double holds every 64-bit integer, which a double does not. */
static long double exactly(const json_t *number)
{
    return json_is_integer(number) ? (long double)json_integer_value(number) : json_number_value(number);
}

static int compare(const json_t *a, const json_t *b)
{
    return (exactly(a) > exactly(b)) - (exactly(a) < exactly(b));
}

static bool is_same(const json_t *a, const json_t *b)
{
    if (json_is_number(a) && json_is_number(b))
        return compare(a, b) == 0;
    if (!b || json_typeof(a) != json_typeof(b) || json_array_size(a) != json_array_size(b) ||
        json_object_size(a) != json_object_size(b))
        return false;
    bool same = !json_is_string(a) || json_equal(a, b);
    for (size_t i = 0; i < json_array_size(a); i++)
        same &= is_same(json_array_get(a, i), json_array_get(b, i));
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)a, key, member)
        same &= is_same(member, json_object_get(b, key));
    return same;
}

static bool is_of_type(const json_t *type, const json_t *value)
{
    static const char *const names[] = {
        [JSON_OBJECT] = "object",  [JSON_ARRAY] = "array", [JSON_STRING] = "string",
        [JSON_INTEGER] = "number", [JSON_REAL] = "number", [JSON_TRUE] = "boolean",
        [JSON_FALSE] = "boolean",  [JSON_NULL] = "null",
    };
    for (size_t i = 0; i < json_array_size(type); i++)
        if (is_of_type(json_array_get(type, i), value))
            return true;
    if (!json_is_string(type))
        return false;
    if (strcmp(json_string_value(type), "integer") == 0)
        return json_is_number(value) && fmod(json_number_value(value), 1) == 0;
    return strcmp(json_string_value(type), names[json_typeof(value)]) == 0;
}

static double count_characters(const json_t *string)
{
    double n_characters = 0;
    for (size_t i = 0; i < json_string_length(string); n_characters++) {
        unsigned char lead = json_string_value(string)[i];
        i += 1 + (lead >= 0xc0) + (lead >= 0xe0) + (lead >= 0xf0);
    }
    return n_characters;
}

static const json_t *resolve(const json_t *root, const char *ref)
{
    char *rest = strdupa(ref + 1);
    strsep(&rest, "/");
    for (char *name; (name = strsep(&rest, "/"));) {
        char *out = name;
        for (const char *in = name; *in; in++) {
            if (*in == '%') {
                *out++ = (char)strtol((char[]){ in[1], in[2], '\0' }, NULL, 16);
                in += 2;
            } else {
                *out++ = (char)(*in != '~' ? *in : *++in == '0' ? '~' : '/');
            }
        }
        *out = '\0';
        root =
            json_is_array(root) ? json_array_get(root, strtoul(name, NULL, 10)) : json_object_get(root, name);
    }
    return root ? root : json_false(); /* the engine does not read parts that no valid value reaches */
}

struct validator {
    const json_t *root;
    json_t
        *verdicts; /* by the addresses of schema and value; without them, recursive schemas take for ever */
};

static bool accepts(struct validator *validator, const json_t *schema, const json_t *value);

static bool keeps_bound(const char *keyword, const json_t *bound, const json_t *value)
{
    double limit = json_number_value(bound);
    if (json_is_string(value))
        return !(strcmp(keyword, "minLength") == 0 && count_characters(value) < limit) &&
               !(strcmp(keyword, "maxLength") == 0 && count_characters(value) > limit);
    if (json_is_array(value))
        return !(strcmp(keyword, "minItems") == 0 && (double)json_array_size(value) < limit) &&
               !(strcmp(keyword, "maxItems") == 0 && (double)json_array_size(value) > limit);
    if (!json_is_number(value))
        return true;
    int order = compare(value, bound);
    return !(strcmp(keyword, "minimum") == 0 && order < 0) &&
           !(strcmp(keyword, "maximum") == 0 && order > 0) &&
           !(strcmp(keyword, "exclusiveMinimum") == 0 && order <= 0) &&
           !(strcmp(keyword, "exclusiveMaximum") == 0 && order >= 0);
}

static bool keeps_list(struct validator *validator, const char *keyword, const json_t *list,
                       const json_t *value)
{
    bool is_any = strcmp(keyword, "enum") == 0 || strcmp(keyword, "anyOf") == 0;
    size_t n_kept = 0;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        if (strcmp(keyword, "enum") == 0)
            n_kept += is_same(item, value);
        else if (strcmp(keyword, "anyOf") == 0 || strcmp(keyword, "allOf") == 0)
            n_kept += accepts(validator, item, value);
        else if (strcmp(keyword, "required") == 0 && json_is_object(value))
            n_kept += json_object_get(value, json_string_value(item)) != NULL;
        else
            n_kept++;
    }
    return is_any ? n_kept > 0 : n_kept == json_array_size(list);
}

static bool keeps_all(struct validator *validator, const json_t *schema, const json_t *value)
{
    bool is_valid = !json_is_false(schema);
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)schema, key, member) {
        if (strcmp(key, "type") == 0)
            is_valid &= is_of_type(member, value);
        else if (strcmp(key, "const") == 0)
            is_valid &= is_same(member, value);
        else if (strcmp(key, "$ref") == 0)
            is_valid &= accepts(validator, resolve(validator->root, json_string_value(member)), value);
        else if (json_is_array(member))
            is_valid &= keeps_list(validator, key, member, value);
        else if (json_is_number(member))
            is_valid &= keeps_bound(key, member, value);
    }
    for (size_t i = 0; schema && i < json_array_size(value); i++)
        is_valid &= accepts(validator, json_object_get(schema, "items"), json_array_get(value, i));
    json_object_foreach ((json_t *)value, key, member) {
        const json_t *declared = json_object_get(json_object_get(schema, "properties"), key);
        is_valid &=
            accepts(validator, declared ? declared : json_object_get(schema, "additionalProperties"), member);
    }
    return is_valid;
}

static bool accepts(struct validator *validator, const json_t *schema, const json_t *value)
{
    char key[48];
    snprintf(key, sizeof key, "%p %p", (const void *)schema, (const void *)value);
    if (!json_object_get(validator->verdicts, key))
        json_object_set_new(validator->verdicts, key, json_boolean(keeps_all(validator, schema, value)));
    return json_is_true(json_object_get(validator->verdicts, key));
}

bool validator_knows(const json_t *schema)
{
    static const char others[] =
        " $anchor $dynamicAnchor $dynamicRef $id $recursiveRef additionalItems allOf contains dependencies "
        "dependentRequired "
        "dependentSchemas format id if maxProperties minProperties multipleOf not nullable oneOf pattern "
        "patternProperties "
        "prefixItems propertyNames schema unevaluatedItems unevaluatedProperties uniqueItems ";
    const char *key, *ref = json_string_value(json_object_get(schema, "$ref")),
                     *draft = json_string_value(json_object_get(schema, "$schema"));
    bool knows = schema && !json_is_array(json_object_get(schema, "items")) &&
                 !(draft && strstr(draft, "draft-0")) && !(ref && ref[0] != '#') &&
                 !json_is_boolean(json_object_get(schema, "exclusiveMinimum")) &&
                 !json_is_boolean(json_object_get(schema, "exclusiveMaximum"));
    json_t *member;
    json_object_foreach ((json_t *)schema, key, member) {
        char word[32];
        snprintf(word, sizeof word, " %s ", key);
        knows &= !strstr(others, word) && validator_knows(member);
    }
    for (size_t i = 0; i < json_array_size(schema); i++)
        knows &= validator_knows(json_array_get(schema, i));
    return knows;
}

bool validator_accepts(const json_t *schema, const json_t *value)
{
    struct validator validator = { schema, json_object() };
    bool is_valid = accepts(&validator, schema, value);
    json_decref(validator.verdicts);
    return is_valid;
}
