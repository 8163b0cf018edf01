/* What the compiler shares with schema_validate. */
#ifndef SLM_SCHEMA_VALIDATE_H
#define SLM_SCHEMA_VALIDATE_H

#include "schema/schema.h"

/* Both write the one spelling that a link's text has to out[SCHEMA_MAX_LITERAL_BYTES], and return its length,
 * or 0 if it is too long. */
size_t validate_spell(const json_t *value, char *out);
size_t validate_spell_key(const char *key, char *out);
/* Against a node for strings, integers or decimals. */
bool validate_scalar(const struct schema_node *node, const json_t *value);

#endif
