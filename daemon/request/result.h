/* What a final says beside the text of the answer, as JSON values. */
#ifndef SLMD_REQUEST_RESULT_H
#define SLMD_REQUEST_RESULT_H

#include <jansson.h>

#include "daemon/search/documents.h"
#include "engine.h"

/* The most that each takes as text. A schema whose names are mostly control characters exceeds the first. */
#define FINDINGS_POINTER_BYTES (2 * ENGINE_MAX_POINTER_BYTES)
#define FINDINGS_CONFIDENCE_BYTES (FINDINGS_POINTER_BYTES + 16 * ENGINE_MAX_CONFIDENCES)
#define FINDINGS_SOURCE_BYTES (6 * sizeof(struct passage) + 64)

/* Each returns NULL where there is nothing to say. */
json_t *findings_confidence(const struct engine_confidence *confidences, size_t n_confidences);
json_t *findings_sources(const struct passage *passages, size_t n_passages);
/* Writes the list of calls, unless text is NULL, and returns its length. It gets no terminator. */
size_t findings_write_calls(const struct engine_call *calls, size_t n_calls, char *text);

#endif
