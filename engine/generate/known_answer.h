/* Answers that need no model: those of an adapter's classifier, and those that a request brings. They are
 * spelt as the model would write them, so a job hands them out, and the trainer learns them, as tokens. */
#ifndef SLM_GENERATE_KNOWN_ANSWER_H
#define SLM_GENERATE_KNOWN_ANSWER_H

#include "generate/prepared.h"

/* If the answer is known, checks it against `schema` (the request's or its tools'; or NULL), and puts its ids
 * after the prompt's. ERR_INVALID about the key "answer" if it is not allowed. */
int known_answer_add(struct engine_prepared *prepared, const struct engine_request *request,
                     const struct prompt_encoder *encoder, const struct schema *schema, uint32_t context,
                     struct error *err);

#endif
