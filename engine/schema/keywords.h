/* One object of a JSON Schema: which keywords it may have, and what their values must be. */
#ifndef SLM_SCHEMA_KEYWORDS_H
#define SLM_SCHEMA_KEYWORDS_H

#include "schema/rules.h"

#define KEYWORDS_MAX_STEPS 100000 /* of searching, in one schema */
#define DRAFT_2020 2020           /* also for 2019-09, and for a schema that names none */

struct keyword {
    const char *name;
    enum rule_kind kind; /* RULE_END for one that is read together with another */
    bool (*accepts)(const json_t *value);
    const char *wanted;
    enum { HOLDS_NONE, HOLDS_SCHEMAS, HOLDS_MAP } holds; /* one subschema or a list; a map of them */
};

/* Those that restrict a value, in the order in which they are checked. The last has no name. */
extern const struct keyword keywords[];

/* ERR_INVALID for what is no schema, for a malformed keyword and for a likely slip. Does not descend. Adds
 * its work to *n_steps, and looks for no more slips in `required` once that is too much. */
int keywords_check(const json_t *subschema, size_t *n_steps, struct error *err);

/* These take any JSON. */

/* The schema inside OpenAI's {name, strict, schema}, or else the root itself. */
const json_t *keywords_unwrap(const json_t *root);
int keywords_draft(const json_t *document);
/* Up to draft 7, a $ref takes the place of all keywords beside it. */
bool keywords_are_overridden(const json_t *subschema, int draft);
/* 0 without `type`. */
unsigned keywords_types(const json_t *subschema);
/* Visits the subschemas right below one, its definitions included, until a visit returns true. */
typedef bool keywords_visitor(const json_t *subschema, void *context);
bool keywords_visit_children(const json_t *subschema, keywords_visitor *visit, void *context);
/* Visits what has no effect though it is no annotation, in a schema and in its subschemas. */
void keywords_visit_unknown(const json_t *schema, void (*visit)(void *context, const char *keyword),
                            void *context);

/* Puts the place of `subschema` in `root` before the error's text, and returns -1. */
int keywords_blame(const json_t *root, const json_t *subschema, struct error *err);

#endif
