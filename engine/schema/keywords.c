/* The keywords of JSON Schema from draft 4 to 2020-12, and OpenAPI's. The standard ignores any other, so a
 * slip would lift a bound in silence: what looks like one is refused, and the rest can be listed. */
#include "schema/keywords.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

#include "base/spelling.h"
#include "base/utf8.h"
#include "base/util.h"
#include "schema/pattern.h"

#define MAX_VISIT_DEPTH 64 /* of a schema that has not yet been refused for its depth */
#define MAX_PLACE_BYTES 256
#define MIN_MISSPELT_BYTES 4 /* shorter names are all alike */
#define BYTES_PER_EDIT 10    /* a name this long may have a second slip */

/* --- What a keyword's value must be --- */

static const struct {
    const char *name;
    unsigned bits;
} types[] = {
    { "null", TYPE_NULL },     { "boolean", TYPE_BOOLEAN }, { "integer", TYPE_INTEGER },
    { "number", TYPE_NUMBER }, { "string", TYPE_STRING },   { "array", TYPE_ARRAY },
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

static bool is_boolean(const json_t *value)
{
    return json_is_boolean(value);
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

static bool is_divisor(const json_t *value)
{
    return json_number_value(value) > 0 && json_number_value(value) <= 1e18;
}

/* Up to 2019-09, `items` may be the list that `prefixItems` is now. */
static bool is_schema_or_list(const json_t *value)
{
    return is_schema(value) || is_list_of(value, is_schema);
}

static bool is_dependency_map(const json_t *value)
{
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)value, key, member)
        if (!is_schema(member) && !is_string_list(member))
            return false;
    return json_is_object(value);
}

#define COUNT is_count, "a whole number from 0", HOLDS_NONE
#define NUMBER(accepts) accepts, "a number", HOLDS_NONE
#define STRING is_string, "a string", HOLDS_NONE
#define FLAG is_boolean, "true or false", HOLDS_NONE
#define SCHEMA is_schema, "true, false or a schema", HOLDS_SCHEMAS
#define SCHEMAS is_schema_list, "a list of one or more schemas", HOLDS_SCHEMAS
#define MAP is_object, "an object", HOLDS_MAP
#define DEPENDENCIES is_dependency_map, "an object of schemas or lists of names", HOLDS_MAP

const struct keyword keywords[] = {
    { "type", RULE_TYPE, is_type,
      "null, boolean, integer, number, string, array or object as a string, or a list of them", HOLDS_NONE },
    { "enum", RULE_ENUM, is_list, "a list", HOLDS_NONE },
    { "const", RULE_CONST, is_anything, "a value", HOLDS_NONE },
    { "minimum", RULE_MINIMUM, NUMBER(is_number) },
    { "maximum", RULE_MAXIMUM, NUMBER(is_number) },
    { "exclusiveMinimum", RULE_EXCLUSIVE_MINIMUM, NUMBER(is_bound_or_flag) },
    { "exclusiveMaximum", RULE_EXCLUSIVE_MAXIMUM, NUMBER(is_bound_or_flag) },
    { "multipleOf", RULE_MULTIPLE_OF, is_divisor, "a number above 0 and up to 1e18", HOLDS_NONE },
    { "minLength", RULE_MIN_LENGTH, COUNT },
    { "maxLength", RULE_MAX_LENGTH, COUNT },
    { "format", RULE_FORMAT, STRING },
    { "pattern", RULE_PATTERN, STRING },
    { "minItems", RULE_MIN_ITEMS, COUNT },
    { "maxItems", RULE_MAX_ITEMS, COUNT },
    { "prefixItems", RULE_PREFIX_ITEM, SCHEMAS },
    { "items", RULE_ITEMS, is_schema_or_list, "a schema or a list of schemas", HOLDS_SCHEMAS },
    { "additionalItems", RULE_END, SCHEMA },
    { "uniqueItems", RULE_UNIQUE_ITEMS, FLAG },
    { "contains", RULE_CONTAINS, SCHEMA },
    { "minContains", RULE_END, COUNT },
    { "maxContains", RULE_END, COUNT },
    { "minProperties", RULE_MIN_PROPERTIES, COUNT },
    { "maxProperties", RULE_MAX_PROPERTIES, COUNT },
    { "properties", RULE_PROPERTY, MAP },
    { "patternProperties", RULE_PATTERN_PROPERTY, MAP },
    { "additionalProperties", RULE_ADDITIONAL_PROPERTIES, SCHEMA },
    { "propertyNames", RULE_PROPERTY_NAMES, SCHEMA },
    { "required", RULE_REQUIRED, is_string_list, "a list of names", HOLDS_NONE },
    { "$ref", RULE_ALL_OF, STRING },
    { "$dynamicRef", RULE_ALL_OF, STRING },
    { "$recursiveRef", RULE_ALL_OF, STRING },
    { "allOf", RULE_ALL_OF, SCHEMAS },
    { "anyOf", RULE_ANY_OF, SCHEMAS },
    { "oneOf", RULE_ONE_OF, SCHEMAS },
    { "not", RULE_NOT, SCHEMA },
    { "if", RULE_IF, SCHEMA },
    { "then", RULE_END, SCHEMA },
    { "else", RULE_END, SCHEMA },
    { "dependencies", RULE_IF, DEPENDENCIES },
    { "dependentRequired", RULE_IF, DEPENDENCIES },
    { "dependentSchemas", RULE_IF, DEPENDENCIES },
    { "unevaluatedItems", RULE_UNEVALUATED_ITEMS, SCHEMA },
    { "unevaluatedProperties", RULE_UNEVALUATED_PROPERTIES, SCHEMA },
    { "nullable", RULE_END, FLAG },
    { .name = NULL },
};

static const struct keyword *find_keyword(const char *name)
{
    const struct keyword *keyword = keywords;
    while (keyword->name && (keyword->name[0] != name[0] || strcmp(keyword->name, name) != 0))
        keyword++;
    return keyword->name ? keyword : NULL;
}

static bool is_definitions(const char *name)
{
    return strcmp(name, "$defs") == 0 || strcmp(name, "definitions") == 0;
}

static bool is_annotation(const char *name)
{
    static const char *const annotations[] = { "$anchor",          "$comment",
                                               "$dynamicAnchor",   "$id",
                                               "$recursiveAnchor", "$schema",
                                               "$vocabulary",      "contentEncoding",
                                               "contentMediaType", "contentSchema",
                                               "default",          "deprecated",
                                               "description",      "discriminator",
                                               "example",          "examples",
                                               "externalDocs",     "id",
                                               "readOnly",         "title",
                                               "writeOnly",        "xml" };
    bool is_found = strncmp(name, "x-", 2) == 0 || is_definitions(name);
    for (size_t i = 0; i < COUNT_OF(annotations); i++)
        is_found |= strcmp(name, annotations[i]) == 0;
    return is_found;
}

static bool has_keywords(const json_t *subschema)
{
    const struct keyword *keyword = keywords;
    while (keyword->name && !json_object_get(subschema, keyword->name))
        keyword++;
    return keyword->name != NULL;
}

/* --- Slips --- */

/* A bit for each character, whatever its case. One edit changes at most two. */
static uint32_t letters_of(const char *name)
{
    uint32_t letters = 0;
    for (; *name; name++)
        letters |= 1u << (*name & 31);
    return letters;
}

/* Names that differ in their digits, as line1 and line2 do, are meant to. So are short ones, unless they have
 * the same letters. */
static bool is_slip_for(const char *name, const char *meant)
{
    size_t n_bytes = strlen(name), n_meant_bytes = strlen(meant), n_common = 0;
    size_t n_other_letters = (size_t)__builtin_popcount(letters_of(name) ^ letters_of(meant));
    size_t max_edits = n_meant_bytes >= BYTES_PER_EDIT ? 2
                                                       : n_meant_bytes >= MIN_MISSPELT_BYTES ||
                                                             (n_meant_bytes > 2 && n_other_letters == 0);
    while (name[n_common] != '\0' && name[n_common] == meant[n_common])
        n_common++;
    return n_bytes <= n_meant_bytes + max_edits && n_meant_bytes <= n_bytes + max_edits &&
           !isdigit((unsigned char)name[n_common]) && !isdigit((unsigned char)meant[n_common]) &&
           n_other_letters <= 2 * max_edits && spelling_distance(name, meant) <= max_edits;
}

static bool is_meant(const json_t *subschema, const char *name, const char *keyword)
{
    static const char *const bounds[][2] = { { "min", "minimum" },
                                             { "max", "maximum" },
                                             { "inclusiveMinimum", "minimum" },
                                             { "inclusiveMaximum", "maximum" } };
    for (size_t i = 0; i < COUNT_OF(bounds); i++)
        if (strcmp(name, bounds[i][0]) == 0)
            return strcmp(keyword, bounds[i][1]) == 0 && keywords_types(subschema) & TYPE_NUMBER;
    return name[0] != '_' && is_slip_for(name, keyword); /* an underscore is how people switch one off */
}

static int check_spelling(const json_t *subschema, const char *name, const json_t *value, struct error *err)
{
    for (const struct keyword *keyword = keywords; keyword->name; keyword++)
        if (is_meant(subschema, name, keyword->name) && keyword->accepts(value) &&
            !json_object_get(subschema, keyword->name))
            return error_set(err, ERR_INVALID, "\"%s\" is no keyword; did you mean \"%s\"?", name,
                             keyword->name);
    return 0;
}

static bool looks_like_schema(const json_t *value)
{
    return is_type(json_object_get(value, "type")) || is_list(json_object_get(value, "enum")) ||
           is_string(json_object_get(value, "$ref")) || is_list(json_object_get(value, "anyOf")) ||
           is_object(json_object_get(value, "properties"));
}

/* Whether a map of properties may stand here without the keyword around it, and so would allow any value. */
static bool lacks_properties(const json_t *subschema)
{
    return !has_keywords(subschema) ||
           (keywords_types(subschema) == TYPE_OBJECT && !json_object_get(subschema, "properties") &&
            !json_object_get(subschema, "patternProperties") &&
            !json_is_object(json_object_get(subschema, "additionalProperties")));
}

/* A few annotations have names that properties often have. */
static int check_bare_property(const json_t *subschema, const char *name, const json_t *value,
                               struct error *err)
{
    bool is_text_annotation =
        strcmp(name, "title") == 0 || strcmp(name, "description") == 0 || strcmp(name, "id") == 0;
    bool is_property = is_annotation(name) ? is_text_annotation && looks_like_schema(value)
                                           : looks_like_schema(value) || is_type_name(value);
    if (is_property && lacks_properties(subschema))
        return error_set(err, ERR_INVALID, "\"%s\" is no keyword; a property belongs under \"properties\"",
                         name);
    return 0;
}

static bool lists(const json_t *names, const char *name)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        if (is_text(json_array_get(names, i), name))
            return true;
    return false;
}

/* A key may be required without being declared, and the model would invent its value. */
static int check_required(const json_t *subschema, size_t *n_steps, struct error *err)
{
    json_t *properties = json_object_get(subschema, "properties"), *member;
    const json_t *required = json_object_get(subschema, "required");
    for (size_t i = 0; i < json_array_size(required) && *n_steps < KEYWORDS_MAX_STEPS; i++) {
        const char *name = json_string_value(json_array_get(required, i)), *key;
        if (json_object_get(properties, name))
            continue;
        *n_steps += json_object_size(properties) * (2 + strlen(name) * strlen(name) / 8);
        json_object_foreach (properties, key, member)
            if (is_slip_for(name, key) && !lists(required, key))
                return error_set(err, ERR_INVALID,
                                 "\"required\" has \"%s\", which is no property; did you mean \"%s\"?", name,
                                 key);
    }
    return 0;
}

int keywords_check(const json_t *subschema, size_t *n_steps, struct error *err)
{
    if (!is_schema(subschema))
        return error_set(err, ERR_INVALID, "a schema must be an object, true or false");
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)subschema, name, value) {
        const struct keyword *keyword = find_keyword(name);
        if (keyword && !keyword->accepts(value))
            return error_set(err, ERR_INVALID, "\"%s\" must be %s", name, keyword->wanted);
        if (!keyword && ((!is_annotation(name) && check_spelling(subschema, name, value, err) < 0) ||
                         check_bare_property(subschema, name, value, err) < 0))
            return -1;
    }
    return check_required(subschema, n_steps, err);
}

/* --- Reading --- */

unsigned keywords_types(const json_t *subschema)
{
    const json_t *type = json_object_get(subschema, "type");
    unsigned bits = type_bits(type);
    for (size_t i = 0; i < json_array_size(type); i++)
        bits |= type_bits(json_array_get(type, i));
    return bits;
}

const json_t *keywords_unwrap(const json_t *root)
{
    const json_t *schema = json_object_get(root, "schema");
    return json_is_object(schema) && !has_keywords(root) ? schema : root;
}

int keywords_draft(const json_t *document)
{
    const char *uri = json_string_value(json_object_get(document, "$schema"));
    const char *number = uri ? strstr(uri, "json-schema.org/draft-0") : NULL;
    return number ? number[strlen("json-schema.org/draft-0")] - '0' : DRAFT_2020;
}

bool keywords_are_overridden(const json_t *subschema, int draft)
{
    return draft <= 7 && json_is_string(json_object_get(subschema, "$ref"));
}

static bool visit_schemas(const json_t *value, keywords_visitor *visit, void *context)
{
    for (size_t i = 0; i < json_array_size(value); i++)
        if (json_is_object(json_array_get(value, i)) && visit(json_array_get(value, i), context))
            return true;
    return json_is_object(value) && visit(value, context);
}

bool keywords_visit_children(const json_t *subschema, keywords_visitor *visit, void *context)
{
    const char *name, *key;
    json_t *value, *member;
    json_object_foreach ((json_t *)subschema, name, value) {
        const struct keyword *keyword =
            json_is_object(value) || json_is_array(value) ? find_keyword(name) : NULL;
        if (keyword && keyword->holds == HOLDS_SCHEMAS && visit_schemas(value, visit, context))
            return true;
        json_object_foreach (is_definitions(name) || (keyword && keyword->holds == HOLDS_MAP) ? value : NULL,
                             key, member)
            if (visit_schemas(member, visit, context))
                return true;
    }
    return false;
}

struct unknown_search {
    void (*visit)(void *context, const char *keyword);
    void *context;
    int draft, depth;
};

static bool list_unknown(const json_t *subschema, void *context)
{
    struct unknown_search search = *(struct unknown_search *)context;
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)subschema, name, value) {
        char text[128] = "";
        if (!find_keyword(name) && !is_annotation(name))
            search.visit(search.context, name);
        else if (find_keyword(name) && keywords_are_overridden(subschema, search.draft) &&
                 strcmp(name, "$ref") != 0 && strcmp(name, "nullable") != 0)
            snprintf(text, sizeof text, "%s beside $ref, in draft %d", name, search.draft);
        else if (strcmp(name, "format") == 0 && json_is_string(value) &&
                 !format_find(json_string_value(value)))
            snprintf(text, sizeof text, "format %.*s",
                     (int)utf8_valid_bytes(json_string_value(value), min_size(json_string_length(value), 64)),
                     json_string_value(value));
        if (text[0] != '\0')
            search.visit(search.context, text);
    }
    return ++search.depth < MAX_VISIT_DEPTH && keywords_visit_children(subschema, list_unknown, &search);
}

void keywords_visit_unknown(const json_t *schema, void (*visit)(void *context, const char *keyword),
                            void *context)
{
    schema = keywords_unwrap(schema);
    list_unknown(schema, &(struct unknown_search){ visit, context, keywords_draft(schema), 0 });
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
