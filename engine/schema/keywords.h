/* Reading one object of a JSON Schema: which keywords it may have, and what they say. */
#ifndef SLM_SCHEMA_KEYWORDS_H
#define SLM_SCHEMA_KEYWORDS_H

#include "schema/schema.h"

enum type_bit {
    TYPE_NULL = 1,
    TYPE_BOOLEAN = 2,
    TYPE_INTEGER = 4,
    TYPE_DECIMAL = 8, /* "number" is this and TYPE_INTEGER */
    TYPE_STRING = 16,
    TYPE_ARRAY = 32,
    TYPE_OBJECT = 64,
    TYPE_ANY = 127,
};

/* What a keyword is about. */
enum keyword_class { KEYWORD_VALUE = 1, KEYWORD_ARRAY = 2, KEYWORD_OBJECT = 4, KEYWORD_APPLICATOR = 8 };

/* ERR_INVALID for what is no schema, and for a keyword that is malformed or not supported. Does not descend.
 */
int keywords_check(const json_t *subschema, struct error *err);

/* Whether a draft defines it, supported or not, or it is marked as an extension by "x-". */
bool keywords_is_known(const char *name);
/* Visits the others, in a schema and in its subschemas. Any of them may be malformed. */
void keywords_visit_unknown(const json_t *schema, void (*visit)(void *context, const char *keyword),
                            void *context);

/* These take a subschema that has been checked. */
unsigned keywords_classes(const json_t *subschema);
/* 0 without `type`. */
unsigned keywords_types(const json_t *subschema);
/* Sets *target to what the subschema's $ref names, or to NULL if it has none. */
int keywords_follow(const json_t *subschema, const json_t *document, const json_t **target,
                    struct error *err);
/* Narrows the range of a node for strings, integers, decimals or arrays. */
void keywords_narrow(const json_t *subschema, struct schema_node *node);

/* Puts the place of `subschema` in `root` before the error's text, and returns -1. */
int keywords_blame(const json_t *root, const json_t *subschema, struct error *err);

#endif
