/* From a JSON Schema to rules. A subschema is listed when a rule first needs it and read in turn, so what
 * nothing refers to is never read, and a recursive schema is no recursion here. */
#include <assert.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/util.h"
#include "schema/keywords.h"
#include "schema/pattern.h"
#include "schema/references.h"

#define SHARING_DISTANCE 64 /* subschemas */

enum form {
    FORM_WHOLE,
    FORM_NULL, /* the two alternatives of a subschema that is nullable */
    FORM_NOT_NULL,
    FORM_HAS_KEY, /* the condition of a dependency */
    FORM_NAMES,   /* the list of keys that it requires */
};

struct subschema {
    const void *source; /* a json_t, or the key with FORM_HAS_KEY */
    struct scope scope;
    uint16_t first_rule;
    uint8_t form;
    /* A tool takes the arguments that it declares, though to JSON Schema an object is open unless it says
     * otherwise. This is handed down only where it can make the schema nothing but stricter. */
    bool is_closed;
};

struct reader {
    struct schema *schema;
    const json_t *const *documents;
    size_t n_documents, n_reference_steps, n_check_steps;
    struct error *err;
    struct subschema subschemas[SCHEMA_MAX_VALUES];
    size_t n_subschemas;
    const struct subschema *current; /* whose rules are being added */
};

static_assert(sizeof(struct reader) <= RULES_READER_BYTES / 2, "the rest is for compiling a pattern");

/* --- Literals --- */

/* A copy in which 2.0 is 2, at any depth; NULL without memory. */
static json_t *with_integers(const json_t *value)
{
    double real = json_real_value(value);
    if (json_is_real(value) && real == floor(real) && real >= -0x1p63 && real < 0x1p63)
        return json_integer((json_int_t)real);
    json_t *copy = json_copy((json_t *)value), *member;
    const char *key;
    for (size_t i = 0; i < json_array_size(copy); i++)
        json_array_set_new(copy, i, with_integers(json_array_get(value, i)));
    json_object_foreach ((json_t *)value, key, member)
        json_object_set_new(copy, key, with_integers(member));
    return copy;
}

static size_t dump_shortest(const json_t *value, char *out)
{
    /* 17 digits always give the number back, but make 0.1 into 0.10000000000000001. */
    for (int n_digits = DBL_DIG;; n_digits++) {
        size_t flags = JSON_ENCODE_ANY | JSON_SORT_KEYS | JSON_REAL_PRECISION(n_digits);
        size_t n_bytes = json_dumpb(value, out, SCHEMA_MAX_LITERAL_BYTES, flags);
        if (n_bytes > SCHEMA_MAX_LITERAL_BYTES)
            return 0;
        if (json_is_string(value) || n_digits == DBL_DECIMAL_DIG)
            return n_bytes;
        json_t *parsed = json_loadb(out, n_bytes, JSON_DECODE_ANY, NULL);
        bool is_exact = json_equal(parsed, value);
        json_decref(parsed);
        if (is_exact)
            return n_bytes;
    }
}

size_t schema_format_literal(const json_t *value, char *out)
{
    /* What is far too long is not even copied. */
    if (json_dumpb(value, NULL, 0, JSON_ENCODE_ANY) > 2 * SCHEMA_MAX_LITERAL_BYTES)
        return 0;
    json_t *copy = with_integers(value);
    size_t n_bytes = copy ? dump_shortest(copy, out) : 0;
    json_decref(copy);
    return n_bytes;
}

int rules_add_text(struct schema *schema, struct slice text, struct error *err)
{
    if (text.n_bytes > SCHEMA_MAX_TEXT_BYTES - schema->n_text_bytes)
        return error_set(err, ERR_INVALID,
                         "it is too large: it needs more than %d bytes for its keys, literals and patterns",
                         SCHEMA_MAX_TEXT_BYTES);
    memcpy(schema->text + schema->n_text_bytes, text.text, text.n_bytes);
    schema->n_text_bytes += text.n_bytes;
    return (int)(schema->n_text_bytes - text.n_bytes);
}

/* Each function below returns -1 after setting the error. */

/* Adds to the text of the last rule. */
static int add_text(struct reader *reader, struct slice text)
{
    struct rule *rule = &reader->schema->rules[reader->schema->n_rules - 1];
    int start = rules_add_text(reader->schema, text, reader->err);
    rule->text = start - rule->n_bytes;
    rule->n_bytes += text.n_bytes;
    return start < 0 ? -1 : 0;
}

static int add_literal(struct reader *reader, const json_t *value, const char *what)
{
    char text[SCHEMA_MAX_LITERAL_BYTES];
    size_t n_bytes = schema_format_literal(value, text);
    if (n_bytes == 0)
        return error_set(reader->err, ERR_INVALID, "%s may have %d bytes", what, SCHEMA_MAX_LITERAL_BYTES);
    return add_text(reader, (struct slice){ text, n_bytes });
}

/* The colon and the space are for the graph, which shares the text. */
static int add_key(struct reader *reader, const char *key)
{
    json_t *string = json_string(key);
    int result =
        string ? add_literal(reader, string, "a key") : error_set(reader->err, ERR_MEMORY, "out of memory");
    json_decref(string);
    return result < 0 || rules_add_text(reader->schema, slice_of(": "), reader->err) < 0 ? -1 : 0;
}

static int add_pattern(struct reader *reader, const char *text)
{
    struct pattern *pattern;
    if (pattern_new(&pattern, slice_of(text), false, reader->err) < 0)
        return error_prefix(reader->err, "the pattern is not valid");
    pattern_free(pattern);
    if (add_text(reader, slice_of(text)) < 0)
        return -1;
    return rules_add_text(reader->schema, (struct slice){ "", 1 }, reader->err) < 0 ? -1 : 0;
}

/* --- Rules --- */

static int add_rule(struct reader *reader, enum rule_kind kind, uint32_t number)
{
    struct schema *schema = reader->schema;
    if (schema->n_rules == SCHEMA_MAX_RULES)
        return error_set(reader->err, ERR_INVALID, "it is too large: it needs more than %d rules",
                         SCHEMA_MAX_RULES);
    schema->rules[schema->n_rules++] = (struct rule){ .kind = kind, .number = number };
    return 0;
}

static int add_count(struct reader *reader, enum rule_kind kind, const json_t *count, uint32_t otherwise)
{
    return add_rule(reader, kind, count ? (uint32_t)fmin(json_number_value(count), UINT32_MAX) : otherwise);
}

static int find_subschema(struct reader *reader, struct subschema wanted)
{
    for (size_t i = 0; i < reader->n_documents; i++)
        if (wanted.source == reader->documents[i] && wanted.scope.document != wanted.source)
            wanted = (struct subschema){ wanted.source, { wanted.source, wanted.source }, .is_closed = true };
    for (size_t i = 0; i < reader->n_subschemas; i++) {
        const struct subschema *other = &reader->subschemas[i];
        if (other->source == wanted.source && other->form == wanted.form &&
            other->is_closed == wanted.is_closed)
            return (int)i;
    }
    if (reader->n_subschemas == SCHEMA_MAX_VALUES)
        return error_set(reader->err, ERR_INVALID, "it is too large: it has more than %d subschemas",
                         SCHEMA_MAX_VALUES);
    reader->subschemas[reader->n_subschemas] = wanted;
    return (int)reader->n_subschemas++;
}

/* Until all are read, a rule's child is an index into the list of subschemas. */
static int add_parent(struct reader *reader, enum rule_kind kind, uint32_t number, struct subschema child)
{
    int index = find_subschema(reader, child);
    if (index < 0 || add_rule(reader, kind, number) < 0)
        return -1;
    reader->schema->rules[reader->schema->n_rules - 1].child = index;
    return 0;
}

static const json_t *sibling(const struct reader *reader, const char *keyword)
{
    return json_object_get(reader->current->source, keyword);
}

/* Whether the properties of an object may stand in more than one subschema. */
static bool is_spread(const struct reader *reader)
{
    size_t n_parts = sibling(reader, "properties") != NULL;
    for (const struct keyword *keyword = keywords; keyword->name; keyword++)
        if ((keyword->kind >= RULE_ALL_OF || keyword->kind == RULE_UNEVALUATED_PROPERTIES) &&
            sibling(reader, keyword->name))
            n_parts++;
    return n_parts > 1 || json_array_size(sibling(reader, "allOf")) > 1;
}

/* A child that is NULL allows all. */
static int add_child(struct reader *reader, enum rule_kind kind, uint32_t number, const json_t *child)
{
    bool stays_closed = kind == RULE_PROPERTY || kind == RULE_ITEMS || kind == RULE_PREFIX_ITEM ||
                        kind == RULE_ALL_OF || kind == RULE_ANY_OF;
    struct subschema subschema = { child ? child : json_true(), reader->current->scope,
                                   .is_closed = stays_closed && reader->current->is_closed };
    scope_enter(&subschema.scope, child);
    return add_parent(reader, kind, number, subschema);
}

static int add_children(struct reader *reader, enum rule_kind kind, const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (add_child(reader, kind, i, json_array_get(list, i)) < 0)
            return -1;
    return 0;
}

/* --- Keywords --- */

static int read_values(struct reader *reader, enum rule_kind kind, const json_t *value)
{
    if (add_rule(reader, kind, 0) < 0 || add_text(reader, slice_of("[")) < 0)
        return -1;
    for (size_t i = 0; i < (kind == RULE_ENUM ? json_array_size(value) : 1); i++)
        if (add_text(reader, slice_of(i > 0 ? "," : "")) < 0 ||
            add_literal(reader, kind == RULE_ENUM ? json_array_get(value, i) : value,
                        "a value of enum or const") < 0)
            return -1;
    return add_text(reader, slice_of("]"));
}

/* Draft 4 and OpenAPI 3.0 make a bound exclusive by a flag beside it. */
static int read_bound(struct reader *reader, enum rule_kind kind, const json_t *value)
{
    if (kind == RULE_MINIMUM && json_is_true(sibling(reader, "exclusiveMinimum")))
        kind = RULE_EXCLUSIVE_MINIMUM;
    if (kind == RULE_MAXIMUM && json_is_true(sibling(reader, "exclusiveMaximum")))
        kind = RULE_EXCLUSIVE_MAXIMUM;
    if (!json_is_number(value))
        return 0;
    return add_rule(reader, kind, 0) < 0 ? -1 : add_literal(reader, value, "a number");
}

static int read_format(struct reader *reader, const struct format *format)
{
    if (format && (format->pattern || format->is_regex))
        return add_rule(reader, RULE_FORMAT, format - formats);
    if (!format || !format->min)
        return 0;
    if (add_rule(reader, RULE_MINIMUM, 0) < 0 || add_text(reader, slice_of(format->min)) < 0)
        return -1;
    return add_rule(reader, RULE_MAXIMUM, 0) < 0 ? -1 : add_text(reader, slice_of(format->max));
}

static int read_items(struct reader *reader, const json_t *items)
{
    if (!json_is_array(items))
        return add_child(reader, RULE_ITEMS, json_array_size(sibling(reader, "prefixItems")), items);
    const json_t *others = sibling(reader, "additionalItems");
    if (add_children(reader, RULE_PREFIX_ITEM, items) < 0)
        return -1;
    return others ? add_child(reader, RULE_ITEMS, json_array_size(items), others) : 0;
}

static int read_contains(struct reader *reader, const json_t *value)
{
    if (add_child(reader, RULE_CONTAINS, 0, value) < 0 ||
        add_count(reader, RULE_MIN_CONTAINS, sibling(reader, "minContains"), 1) < 0)
        return -1;
    return add_count(reader, RULE_MAX_CONTAINS, sibling(reader, "maxContains"), UINT32_MAX);
}

static int read_properties(struct reader *reader, enum rule_kind kind, const json_t *map)
{
    if (kind == RULE_PROPERTY && json_object_size(map) == 0)
        return add_rule(reader, RULE_NO_PROPERTY, 0);
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)map, key, member)
        if (add_child(reader, kind, 0, member) < 0 ||
            (kind == RULE_PROPERTY ? add_key : add_pattern)(reader, key) < 0)
            return -1;
    return 0;
}

static int read_required(struct reader *reader, const json_t *names)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        if (add_rule(reader, RULE_REQUIRED, 0) < 0 ||
            add_key(reader, json_string_value(json_array_get(names, i))) < 0)
            return -1;
    return 0;
}

static int read_reference(struct reader *reader, const char *keyword, const char *reference)
{
    struct subschema target = { .scope = reader->current->scope, .is_closed = reader->current->is_closed };
    const json_t *json;
    if (scope_follow(&target.scope, keyword, reference, &json, &reader->n_reference_steps, reader->err) < 0)
        return -1;
    if (!json_is_object(json) && !json_is_boolean(json))
        return error_set(reader->err, ERR_INVALID, "the %s \"%s\" leads to no schema", keyword, reference);
    target.source = json;
    return add_parent(reader, RULE_ALL_OF, 0, target);
}

static int read_dependencies(struct reader *reader, const json_t *map)
{
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)map, key, member) {
        struct subschema needs = { member, reader->current->scope,
                                   .form = json_is_array(member) ? FORM_NAMES : FORM_WHOLE };
        scope_enter(&needs.scope, member);
        if (add_parent(reader, RULE_IF, 0, (struct subschema){ key, .form = FORM_HAS_KEY }) < 0 ||
            add_parent(reader, RULE_THEN, 0, needs) < 0 || add_child(reader, RULE_ELSE, 0, NULL) < 0)
            return -1;
    }
    return 0;
}

static int read_condition(struct reader *reader, const json_t *condition)
{
    if (add_child(reader, RULE_IF, 0, condition) < 0 ||
        add_child(reader, RULE_THEN, 0, sibling(reader, "then")) < 0)
        return -1;
    return add_child(reader, RULE_ELSE, 0, sibling(reader, "else"));
}

static int read_keyword(struct reader *reader, const struct keyword *keyword, const json_t *value)
{
    enum rule_kind kind = keyword->kind;
    switch (kind) {
    case RULE_END:
        return 0;
    case RULE_TYPE:
        return add_rule(reader, kind, keywords_types(reader->current->source));
    case RULE_ENUM:
    case RULE_CONST:
        return read_values(reader, kind, value);
    case RULE_FORMAT:
        return read_format(reader, format_find(json_string_value(value)));
    case RULE_PATTERN:
        return add_rule(reader, kind, 0) < 0 ? -1 : add_pattern(reader, json_string_value(value));
    case RULE_ITEMS:
        return read_items(reader, value);
    case RULE_UNIQUE_ITEMS:
        return json_is_true(value) ? add_rule(reader, kind, 0) : 0;
    case RULE_CONTAINS:
        return read_contains(reader, value);
    case RULE_PROPERTY:
    case RULE_PATTERN_PROPERTY:
        return read_properties(reader, kind, value);
    case RULE_REQUIRED:
        return read_required(reader, value);
    case RULE_IF:
        return (keyword->holds == HOLDS_MAP ? read_dependencies : read_condition)(reader, value);
    default:
        break;
    }
    if (keyword->holds == HOLDS_SCHEMAS)
        return json_is_array(value) ? add_children(reader, kind, value) : add_child(reader, kind, 0, value);
    if (kind == RULE_ALL_OF)
        return read_reference(reader, keyword->name, json_string_value(value));
    return kind < RULE_MIN_LENGTH ? read_bound(reader, kind, value) : add_count(reader, kind, value, 0);
}

static int read_keywords(struct reader *reader, struct subschema subschema)
{
    if (keywords_check(subschema.source, &reader->n_check_steps, reader->err) < 0)
        return -1;
    subschema.is_closed &= !is_spread(reader);
    reader->current = &subschema;
    int result = json_is_false((const json_t *)subschema.source) ? add_rule(reader, RULE_TYPE, 0) : 0;
    for (const struct keyword *keyword = keywords; keyword->name && result == 0; keyword++)
        if (sibling(reader, keyword->name))
            result = read_keyword(reader, keyword, sibling(reader, keyword->name));
    if (result == 0 && subschema.is_closed && sibling(reader, "properties") &&
        !sibling(reader, "additionalProperties"))
        result = add_child(reader, RULE_ADDITIONAL_PROPERTIES, 0, json_false());
    reader->current = NULL;
    return result;
}

/* Null is allowed whatever stands beside the flag: that is what people mean by it next to an enum or a $ref.
 */
static int read_nullable(struct reader *reader, struct subschema subschema)
{
    subschema.form = FORM_NOT_NULL;
    if (add_parent(reader, RULE_ANY_OF, 0, subschema) < 0)
        return -1;
    return add_parent(reader, RULE_ANY_OF, 0, (struct subschema){ .form = FORM_NULL });
}

static int read_subschema(struct reader *reader, const struct subschema *subschema)
{
    reader->current = subschema;
    if (subschema->form == FORM_NULL)
        return add_rule(reader, RULE_TYPE, TYPE_NULL);
    if (subschema->form == FORM_NAMES)
        return read_required(reader, subschema->source);
    if (subschema->form == FORM_HAS_KEY)
        return add_rule(reader, RULE_TYPE, TYPE_OBJECT) < 0 || add_rule(reader, RULE_REQUIRED, 0) < 0
                   ? -1
                   : add_key(reader, subschema->source);
    if (subschema->form == FORM_WHOLE && json_is_true(sibling(reader, "nullable")))
        return read_nullable(reader, *subschema);
    if (keywords_are_overridden(subschema->source, keywords_draft(subschema->scope.document)))
        return read_reference(reader, "$ref", json_string_value(sibling(reader, "$ref")));
    return read_keywords(reader, *subschema);
}

static bool are_same_rules(const struct schema *schema, const struct rule *a, const struct rule *b)
{
    for (; a->kind == b->kind && a->child == b->child && a->kind != RULE_END; a++, b++) {
        bool has_text = (a->kind >= RULE_ENUM && a->kind <= RULE_MULTIPLE_OF) || a->kind == RULE_PATTERN;
        if (has_text ? !slice_equals(rule_text(schema, a), rule_text(schema, b)) : a->number != b->number)
            return false;
    }
    return a->kind == RULE_END && b->kind == RULE_END;
}

/* Many properties differ only in their descriptions. With the same rules they have the same nodes too. */
static void share_rules(struct reader *reader, struct subschema *latest, size_t n_text_bytes_before)
{
    struct schema *schema = reader->schema;
    for (size_t i = min_size(latest - reader->subschemas, SHARING_DISTANCE); i > 0; i--) {
        if (are_same_rules(schema, schema->rules + (latest - i)->first_rule,
                           schema->rules + latest->first_rule)) {
            schema->n_rules = latest->first_rule;
            schema->n_text_bytes = n_text_bytes_before;
            latest->first_rule = (latest - i)->first_rule;
            return;
        }
    }
}

static int compare_keys(const void *a, const void *b, void *context)
{
    const struct schema *schema = context;
    struct slice first = rule_text(schema, &schema->rules[*(const uint16_t *)a]),
                 second = rule_text(schema, &schema->rules[*(const uint16_t *)b]);
    return memcmp(first.text, second.text, min_size(first.n_bytes, second.n_bytes));
}

/* So that the compiler can tell keys apart by their places. In its quotes, no key is the start of another. */
static void share_keys(struct schema *schema)
{
    uint16_t sorted[SCHEMA_MAX_RULES];
    size_t n_sorted = 0;
    for (size_t i = 0; i < schema->n_rules; i++)
        if (rule_names_key(&schema->rules[i]))
            sorted[n_sorted++] = i;
    qsort_r(sorted, n_sorted, sizeof *sorted, compare_keys, schema);
    for (size_t i = 1; i < n_sorted; i++)
        if (compare_keys(&sorted[i - 1], &sorted[i], schema) == 0)
            schema->rules[sorted[i]].text = schema->rules[sorted[i - 1]].text;
}

static int read_all(struct reader *reader, const json_t *root)
{
    struct schema *schema = reader->schema;
    bool is_tool = reader->n_documents > 0 && reader->documents[0] == root;
    find_subschema(reader, (struct subschema){ root, { root, root }, .is_closed = is_tool });
    for (struct subschema *next = reader->subschemas; next < reader->subschemas + reader->n_subschemas;
         next++) {
        size_t n_text_bytes = schema->n_text_bytes;
        next->first_rule = schema->n_rules;
        if (read_subschema(reader, next) < 0 || add_rule(reader, RULE_END, 0) < 0)
            return keywords_blame(root, next->source, reader->err);
        share_rules(reader, next, n_text_bytes);
    }
    for (struct rule *rule = schema->rules; rule < schema->rules + schema->n_rules; rule++)
        rule->child = reader->subschemas[rule->child].first_rule;
    share_keys(schema);
    return 0;
}

int rules_read(struct schema *schema, const json_t *root, const json_t *const *documents, size_t n_documents,
               struct error *err)
{
    struct reader *reader = calloc(1, sizeof *reader);
    if (!reader)
        return error_set(err, ERR_MEMORY, "out of memory for the schema");
    static_assert(SCHEMA_MAX_RULES * sizeof(struct rule) + SCHEMA_MAX_TEXT_BYTES <= sizeof schema->tables,
                  "both fit");
    schema->rules = (struct rule *)schema->tables;
    schema->text = (char *)(schema->rules + SCHEMA_MAX_RULES);
    schema->n_rules = schema->n_text_bytes = 0;
    reader->schema = schema;
    reader->documents = documents;
    reader->n_documents = n_documents;
    reader->err = err;
    int result = read_all(reader, keywords_unwrap(root));
    free(reader);
    return result;
}
