/* Where a $ref leads. */
#ifndef SLM_SCHEMA_REFERENCES_H
#define SLM_SCHEMA_REFERENCES_H

#include <jansson.h>

#include "base/error.h"

/* What a subschema stands in: the whole schema, and the nearest part of it that has a URI of its own. */
struct scope {
    const json_t *document, *resource;
};

/* Steps down into a subschema. */
void scope_enter(struct scope *scope, const json_t *subschema);
/* Moves to the target of a $ref, $dynamicRef or $recursiveRef. Adds its work to *n_steps. */
int scope_follow(struct scope *scope, const char *keyword, const char *reference, const json_t **target,
                 size_t *n_steps, struct error *err);

#endif
