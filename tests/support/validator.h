/* A JSON Schema validator for the keywords that the engine supports. It reads the schema as it stands, and
 * shares no code with the engine. */
#ifndef TESTS_SUPPORT_VALIDATOR_H
#define TESTS_SUPPORT_VALIDATOR_H

#include <jansson.h>
#include <stdbool.h>

bool validator_accepts(const json_t *schema, const json_t *value);

#endif
