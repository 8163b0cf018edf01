/* The keywords of JSON Schema, from draft 4 to 2020-12. One that no draft knows is an annotation. */
#include "schema/keywords.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"
#include "schema/lexer.h"

#define MAX_VISIT_DEPTH 64 /* of a schema that the compiler has not yet refused for its depth */
#define MAX_PLACE_BYTES 256
#define MAX_SEGMENT_BYTES 512

static const struct {
    const char *name;
    unsigned bits;
} types[] = {
    { "null", TYPE_NULL },       { "boolean", TYPE_BOOLEAN },
    { "integer", TYPE_INTEGER }, { "number", TYPE_INTEGER | TYPE_DECIMAL },
    { "string", TYPE_STRING },   { "array", TYPE_ARRAY },
    { "object", TYPE_OBJECT },
};

static bool is_text(const json_t *value, const char *text)
{
    return json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

static unsigned type_bits(const json_t *name)
{
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (is_text(name, types[i].name))
            return types[i].bits;
    return 0;
}

static bool is_list_of(const json_t *value, bool (*is_item)(const json_t *))
{
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!is_item(json_array_get(value, i)))
            return false;
    return json_is_array(value);
}

static bool is_anything(const json_t *value)
{
    return value != NULL;
}

static bool is_string(const json_t *value)
{
    return json_is_string(value);
}

static bool is_number(const json_t *value)
{
    return json_is_number(value);
}

static bool is_object(const json_t *value)
{
    return json_is_object(value);
}

static bool is_false(const json_t *value)
{
    return json_is_false(value);
}

static bool is_schema(const json_t *value)
{
    return json_is_object(value) || json_is_boolean(value);
}

static bool is_type_name(const json_t *value)
{
    return type_bits(value) != 0;
}

static bool is_type(const json_t *value)
{
    size_t n_names = json_array_size(value);
    return is_type_name(value) ||
           (n_names > 0 && n_names <= COUNT_OF(types) && is_list_of(value, is_type_name));
}

static bool is_list(const json_t *value)
{
    return json_is_array(value);
}

static bool is_string_list(const json_t *value)
{
    return is_list_of(value, is_string);
}

static bool is_schema_list(const json_t *value)
{
    return json_array_size(value) > 0 && is_list_of(value, is_schema);
}

static bool is_count(const json_t *value)
{
    double number = json_number_value(value);
    return json_is_number(value) && number >= 0 && number == floor(number);
}

/* Draft 4 and OpenAPI 3.0 write a flag beside the bound. */
static bool is_bound_or_flag(const json_t *value)
{
    return json_is_number(value) || json_is_boolean(value);
}

/* Pydantic before 2.9 wraps a $ref so, where it has a description or a default. */
static bool is_wrapped_ref(const json_t *value)
{
    const json_t *first = json_array_get(value, 0);
    return json_array_size(value) == 1 && json_object_size(first) == 1 &&
           json_is_string(json_object_get(first, "$ref"));
}

/* Zod says so of a record's keys. */
static bool is_any_string(const json_t *value)
{
    return json_is_true(value) ||
           (json_object_size(value) == 1 && is_text(json_object_get(value, "type"), "string"));
}

static bool is_idle_format(const json_t *value)
{
    return is_text(value, "int64") || is_text(value, "float") || is_text(value, "double") ||
           is_text(value, "password");
}

static const struct keyword {
    const char *name;
    bool (*accepts)(const json_t *value); /* NULL: never */
    const char *wanted;                   /* NULL: any other value is not supported */
    unsigned class_bit;
} keywords[] = {
    { "type", is_type,
      "null, boolean, integer, number, string, array or object as a string, or a list of them",
      KEYWORD_VALUE },
    { "enum", is_list, "a list", KEYWORD_VALUE },
    { "const", is_anything, "a value", KEYWORD_VALUE },
    { "minLength", is_count, "a whole number from 0", KEYWORD_VALUE },
    { "maxLength", is_count, "a whole number from 0", KEYWORD_VALUE },
    { "minimum", is_number, "a number", KEYWORD_VALUE },
    { "maximum", is_number, "a number", KEYWORD_VALUE },
    { "exclusiveMinimum", is_bound_or_flag, "a number", KEYWORD_VALUE },
    { "exclusiveMaximum", is_bound_or_flag, "a number", KEYWORD_VALUE },
    { "items", is_schema, "one schema for all items", KEYWORD_ARRAY },
    { "minItems", is_count, "a whole number from 0", KEYWORD_ARRAY },
    { "maxItems", is_count, "a whole number from 0", KEYWORD_ARRAY },
    { "properties", is_object, "an object", KEYWORD_OBJECT },
    { "required", is_string_list, "a list of names", KEYWORD_OBJECT },
    { "additionalProperties", is_schema, "true, false or a schema", KEYWORD_OBJECT },
    { "anyOf", is_schema_list, "a list of one or more schemas", KEYWORD_APPLICATOR },
    { "$ref", is_string, "a string", KEYWORD_APPLICATOR },
    { "allOf", is_wrapped_ref, NULL, KEYWORD_APPLICATOR },
    { .name = "uniqueItems", .accepts = is_false },
    { .name = "propertyNames", .accepts = is_any_string },
    { .name = "format", .accepts = is_idle_format },
    { .name = "$dynamicRef" },
    { .name = "$recursiveRef" },
    { .name = "additionalItems" },
    { .name = "contains" },
    { .name = "dependencies" },
    { .name = "dependentRequired" },
    { .name = "dependentSchemas" },
    { .name = "else" },
    { .name = "if" },
    { .name = "maxContains" },
    { .name = "maxProperties" },
    { .name = "minContains" },
    { .name = "minProperties" },
    { .name = "multipleOf" },
    { .name = "not" },
    { .name = "oneOf" },
    { .name = "pattern" },
    { .name = "patternProperties" },
    { .name = "prefixItems" },
    { .name = "then" },
    { .name = "unevaluatedItems" },
    { .name = "unevaluatedProperties" },
};

bool keywords_is_known(const char *name)
{
    static const char *const annotations[] = {
        "$anchor",          "$comment", "$defs",       "$dynamicAnchor",  "$id",
        "$recursiveAnchor", "$schema",  "$vocabulary", "contentEncoding", "contentMediaType",
        "contentSchema",    "default",  "definitions", "deprecated",      "description",
        "examples",         "id",       "readOnly",    "title",           "writeOnly"
    };
    bool is_known = strncmp(name, "x-", 2) == 0;
    for (size_t i = 0; i < COUNT_OF(annotations); i++)
        is_known |= strcmp(name, annotations[i]) == 0;
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        is_known |= strcmp(name, keywords[i].name) == 0;
    return is_known;
}

static void visit_unknown(const json_t *subschema, int depth,
                          void (*visit)(void *context, const char *keyword), void *context)
{
    static const char *const groups[] = { "properties", "$defs", "definitions", "anyOf" };
    if (!json_is_object(subschema) || depth == MAX_VISIT_DEPTH)
        return;
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)subschema, key, member) {
        if (!keywords_is_known(key))
            visit(context, key);
    }
    visit_unknown(json_object_get(subschema, "items"), depth + 1, visit, context);
    visit_unknown(json_object_get(subschema, "additionalProperties"), depth + 1, visit, context);
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        json_t *group = json_object_get(subschema, groups[i]);
        json_object_foreach (group, key, member)
            visit_unknown(member, depth + 1, visit, context);
        for (size_t j = 0; j < json_array_size(group); j++)
            visit_unknown(json_array_get(group, j), depth + 1, visit, context);
    }
}

void keywords_visit_unknown(const json_t *schema, void (*visit)(void *context, const char *keyword),
                            void *context)
{
    visit_unknown(schema, 0, visit, context);
}

int keywords_check(const json_t *subschema, struct error *err)
{
    if (!is_schema(subschema))
        return error_set(err, ERR_INVALID, "a schema must be an object, true or false");
    for (const struct keyword *keyword = keywords; keyword < keywords + COUNT_OF(keywords); keyword++) {
        const json_t *value = json_object_get(subschema, keyword->name);
        if (!value || (keyword->accepts && keyword->accepts(value)))
            continue;
        if (keyword->wanted)
            return error_set(err, ERR_INVALID, "\"%s\" must be %s", keyword->name, keyword->wanted);
        return error_set(err, ERR_INVALID, "the keyword \"%s\" is not supported%s", keyword->name,
                         strcmp(keyword->name, "oneOf") == 0 ? "; use anyOf" : "");
    }
    return 0;
}

unsigned keywords_classes(const json_t *subschema)
{
    unsigned classes = 0;
    for (const struct keyword *keyword = keywords; keyword->class_bit; keyword++)
        if (json_object_get(subschema, keyword->name))
            classes |= keyword->class_bit;
    return classes;
}

unsigned keywords_types(const json_t *subschema)
{
    const json_t *type = json_object_get(subschema, "type");
    unsigned bits = type_bits(type);
    for (size_t i = 0; i < json_array_size(type); i++)
        bits |= type_bits(json_array_get(type, i));
    return bits;
}

/* One character of a URI fragment. */
static char take_character(const char **cursor)
{
    const char *at = *cursor;
    if (at[0] != '%' || !isxdigit((unsigned char)at[1]) || !isxdigit((unsigned char)at[2]))
        return *(*cursor)++;
    *cursor += 3;
    return (char)strtol((char[]){ at[1], at[2], '\0' }, NULL, 16);
}

/* Follows the segment of a JSON Pointer that starts after *cursor's slash. */
static const json_t *descend(const json_t *parent, const char **cursor)
{
    char name[MAX_SEGMENT_BYTES];
    size_t n_bytes = 0;
    for (++*cursor; **cursor != '\0' && **cursor != '/'; n_bytes++) {
        if (n_bytes + 1 == sizeof name)
            return NULL;
        name[n_bytes] = take_character(cursor);
        if (name[n_bytes] == '~' && (**cursor == '0' || **cursor == '1'))
            name[n_bytes] = take_character(cursor) == '0' ? '~' : '/';
    }
    name[n_bytes] = '\0';
    if (json_is_array(parent) && n_bytes > 0 && strspn(name, "0123456789") == n_bytes)
        return json_array_get(parent, strtoul(name, NULL, 10));
    return json_object_get(parent, name);
}

int keywords_follow(const json_t *subschema, const json_t *document, const json_t **target, struct error *err)
{
    const char *ref = json_string_value(json_object_get(subschema, "$ref"));
    *target = NULL;
    if (!ref)
        return 0;
    if (ref[0] != '#' || (ref[1] != '\0' && ref[1] != '/'))
        return error_set(err, ERR_INVALID, "a $ref must be local, such as \"#/$defs/name\", not \"%s\"", ref);
    *target = document;
    for (const char *cursor = ref + 1; *target && *cursor != '\0';)
        *target = descend(*target, &cursor);
    return *target ? 0 : error_set(err, ERR_INVALID, "the $ref \"%s\" leads nowhere", ref);
}

static void narrow_count(const json_t *min, const json_t *max, struct schema_node *node)
{
    if (min)
        node->count.min = (uint32_t)fmax(node->count.min, fmin(json_number_value(min), UINT32_MAX));
    if (max)
        node->count.max = (uint32_t)fmin(node->count.max, json_number_value(max));
}

static void narrow_end(const json_t *inclusive, const json_t *exclusive, bool is_upper,
                       struct schema_node *node)
{
    if (inclusive)
        number_narrow(node, inclusive, is_upper, json_is_true(exclusive));
    if (json_is_number(exclusive))
        number_narrow(node, exclusive, is_upper, true);
}

void keywords_narrow(const json_t *subschema, struct schema_node *node)
{
    if (node->kind == NODE_STRING) {
        narrow_count(json_object_get(subschema, "minLength"), json_object_get(subschema, "maxLength"), node);
    } else if (node->kind == NODE_ARRAY) {
        narrow_count(json_object_get(subschema, "minItems"), json_object_get(subschema, "maxItems"), node);
    } else {
        narrow_end(json_object_get(subschema, "minimum"), json_object_get(subschema, "exclusiveMinimum"),
                   false, node);
        narrow_end(json_object_get(subschema, "maximum"), json_object_get(subschema, "exclusiveMaximum"),
                   true, node);
    }
}

/* Appends the way from `value` to `subschema` to place[n_bytes], as far as there is room. */
static bool find_place(const json_t *value, const json_t *subschema, char *place, size_t n_bytes)
{
    place[n_bytes] = '\0';
    if (value == subschema)
        return true;
    size_t room = MAX_PLACE_BYTES - n_bytes;
    for (size_t i = 0; i < json_array_size(value); i++) {
        size_t n_added = snprintf(place + n_bytes, room, "/%zu", i);
        if (n_added < room && find_place(json_array_get(value, i), subschema, place, n_bytes + n_added))
            return true;
    }
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)value, key, member) {
        size_t n_added = snprintf(place + n_bytes, room, "/%s", key);
        if (n_added < room && find_place(member, subschema, place, n_bytes + n_added))
            return true;
    }
    return false;
}

int keywords_blame(const json_t *root, const json_t *subschema, struct error *err)
{
    char place[MAX_PLACE_BYTES];
    /* All nulls are one value to Jansson, so the first would get the blame. */
    bool is_found =
        subschema && !json_is_null(subschema) && find_place(root, subschema, place, 0) && place[0] != '\0';
    if (!is_found)
        return error_blame(err, "schema");
    error_format_prefix(err, "schema at %s", place);
    return error_about(err, "schema");
}
