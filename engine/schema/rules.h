/* A JSON Schema as a flat list of rules, in one spelling for all drafts and with its references resolved.
 * The rules say all that the schema does: values are checked against them, and the graph that guides the
 * model is made from them. */
#ifndef SLM_SCHEMA_RULES_H
#define SLM_SCHEMA_RULES_H

#include "schema/schema.h"

enum type_bit {
    TYPE_NULL = 1,
    TYPE_BOOLEAN = 2,
    TYPE_INTEGER = 4,
    TYPE_DECIMAL = 8,
    TYPE_NUMBER = TYPE_INTEGER | TYPE_DECIMAL,
    TYPE_STRING = 16,
    TYPE_ARRAY = 32,
    TYPE_OBJECT = 64,
    TYPE_ANY = 127,
};

/* A keyword with a list or a map of subschemas becomes one rule for each, and these stand together. */
enum rule_kind {
    RULE_END,
    RULE_TYPE,  /* number: the bits, of which the schema `false` has none */
    RULE_ENUM,  /* text: a JSON array */
    RULE_CONST, /* the same, with one element */

    RULE_MINIMUM, /* text: a JSON number, as for the next four */
    RULE_MAXIMUM,
    RULE_EXCLUSIVE_MINIMUM,
    RULE_EXCLUSIVE_MAXIMUM,
    RULE_MULTIPLE_OF,

    RULE_MIN_LENGTH,
    RULE_MAX_LENGTH,
    RULE_PATTERN, /* text: the pattern itself, terminated */
    RULE_FORMAT,  /* number: an index into `formats` */

    RULE_MIN_ITEMS,
    RULE_MAX_ITEMS,
    RULE_UNIQUE_ITEMS,
    RULE_PREFIX_ITEM, /* number: its index */
    RULE_ITEMS,       /* number: the first index */
    RULE_CONTAINS,    /* the next two always follow */
    RULE_MIN_CONTAINS,
    RULE_MAX_CONTAINS,
    RULE_UNEVALUATED_ITEMS,

    RULE_MIN_PROPERTIES,
    RULE_MAX_PROPERTIES,
    RULE_PROPERTY,         /* text: the key, as a JSON string; equal keys share it */
    RULE_NO_PROPERTY,      /* an empty `properties`, which forbids nothing but asks for no keys */
    RULE_PATTERN_PROPERTY, /* text: as for RULE_PATTERN */
    RULE_ADDITIONAL_PROPERTIES,
    RULE_PROPERTY_NAMES,
    RULE_REQUIRED, /* text: as for RULE_PROPERTY */
    RULE_UNEVALUATED_PROPERTIES,

    RULE_ALL_OF, /* also $ref */
    RULE_ANY_OF, /* also nullable */
    RULE_ONE_OF,
    RULE_NOT,
    RULE_IF, /* also each of the dependencies; the next two always follow */
    RULE_THEN,
    RULE_ELSE,
};

/* A subschema is the index of its first rule, and goes on to RULE_END. The root is 0. */
struct rule {
    uint16_t kind, child;
    union {
        struct {
            uint16_t text, n_bytes;
        };
        uint32_t number;
    };
};

#define FOR_RULES(rule, schema, subschema)                                                                   \
    for (const struct rule *(rule) = (schema)->rules + (subschema); (rule)->kind != RULE_END; (rule)++)

#define RULES_READER_BYTES (5 * SCHEMA_MAX_BYTES) /* that rules_read takes, PCRE2's included */

/* Sets the schema's rules and its text. The documents are those of schema_compile_tree. */
int rules_read(struct schema *schema, const json_t *root, const json_t *const *documents, size_t n_documents,
               struct error *err);
/* Adds to the schema's text, and returns where; or -1. */
int rules_add_text(struct schema *schema, struct slice text, struct error *err);

/* 1 if the JSON value satisfies the subschema, and else 0. Counts *n_steps_left down; -1 if they run out. */
int rules_accept(const struct schema *schema, size_t subschema, struct slice value, int64_t *n_steps_left);
/* The same for whether a RULE_PROPERTY or RULE_PATTERN_PROPERTY is about this key, a JSON string. */
int rule_has_key(const struct schema *schema, const struct rule *rule, struct slice key,
                 int64_t *n_steps_left);
/* Of a JSON value. */
unsigned rules_type_of(struct slice value);
/* A JSON number as most readers take it: an integer exactly, and any other as a double. */
long double rules_number(struct slice value);

static inline struct slice rule_text(const struct schema *schema, const struct rule *rule)
{
    return (struct slice){ schema->text + rule->text, rule->n_bytes };
}

static inline bool rule_names_key(const struct rule *rule)
{
    return rule->kind == RULE_PROPERTY || rule->kind == RULE_REQUIRED;
}

/* The types of the values that it can refuse. */
static inline unsigned rule_types(const struct rule *rule)
{
    return rule->kind < RULE_MINIMUM || rule->kind >= RULE_ALL_OF ? TYPE_ANY
           : rule->kind < RULE_MIN_LENGTH                         ? TYPE_NUMBER
           : rule->kind < RULE_MIN_ITEMS                          ? TYPE_STRING
           : rule->kind < RULE_MIN_PROPERTIES                     ? TYPE_ARRAY
                                                                  : TYPE_OBJECT;
}

#endif
