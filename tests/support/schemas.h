/* Schemas for tests: random ones, and matching a text against one. */
#ifndef TESTS_SUPPORT_SCHEMAS_H
#define TESTS_SUPPORT_SCHEMAS_H

#include "schema/matcher.h"

/* Uses every supported keyword now and then, and can always be satisfied. The caller releases it. */
json_t *schemas_random(uint64_t *seed);
/* The text with each ' made a ". */
const char *schemas_quote(const char *text);
/* Of such a text; valid until the next call. */
const struct schema *schemas_compile(const char *text);
/* The matcher after the text, valid until the next call; NULL if it refuses a byte. */
const struct matcher *schemas_follow(const struct schema *schema, struct slice text);
/* Whether the text is a whole answer. */
bool schemas_match(const struct schema *schema, const char *text);

#endif
