/* The one schema that the calls of a request must satisfy, and where in the answer it holds. */
#ifndef SLM_GENERATE_CALL_SCHEMA_H
#define SLM_GENERATE_CALL_SCHEMA_H

#include "generate/prompt.h"
#include "schema/frame.h"
#include "schema/schema.h"

/* For a request with tools that has passed prompt_encode. Returns 1 if the answer is to be constrained as
 * `frame` says, 0 if the schema only serves to validate, and -1 for parameters that cannot be compiled. */
int calls_constrain(const struct prompt_encoder *encoder, const struct toolset *tools, struct schema *out,
                    struct schema_frame *frame, struct error *err);

#endif
