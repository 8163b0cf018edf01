/* A JSON Schema validator for the keywords that the constraint enforces in full. It reads the schema as it
 * stands, and shares no code with the engine. */
#ifndef TESTS_SUPPORT_VALIDATOR_H
#define TESTS_SUPPORT_VALIDATOR_H

#include <jansson.h>
#include <stdbool.h>

/* Whether the schema keeps to those, as far as its names show. */
bool validator_knows(const json_t *schema);
bool validator_accepts(const json_t *schema, const json_t *value);

#endif
