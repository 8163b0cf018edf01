/* Running requests through an engine, and keeping what its events said. */
#ifndef TESTS_SUPPORT_GENERATE_H
#define TESTS_SUPPORT_GENERATE_H

#include "engine.h"

struct outcome {
    char text[8192], thinking[8192];
    size_t n_events;
    uint64_t logits_hash; /* of every byte of every event's logits */
    enum engine_finish finish;
    const char *failure;
    struct engine_confidence confidences[ENGINE_MAX_CONFIDENCES];
    size_t n_confidences;
    double certainty;
    struct engine_usage usage;
    struct engine_job *job;
};

/* Opened and loaded, with one thread unless the options ask for more. */
struct engine *generate_open(struct engine_options options);
/* One user message, sampled at temperature 1 with no filter. The last 256 requests stay valid. */
struct engine_request generate_request(const char *text, uint32_t max_tokens, uint64_t seed);
/* Random digits. SmolLM2's and Qwen's tokenizers make a token of each. */
const char *generate_text(size_t n_bytes, uint64_t seed);
/* As engine_submit. Fails the test on an event after the last, or with anything but whole characters. */
int generate_submit(struct engine *engine, struct engine_request request, struct outcome *outcome,
                    struct error *err);
/* The same for engine_start. */
int generate_start(struct engine *engine, const struct engine_prepared *prepared, struct outcome *outcome,
                   struct error *err);
/* Submits, and steps until no job is left. */
void generate(struct engine *engine, struct engine_request request, struct outcome *outcome);
/* In text, ending, logits, confidences and certainty. */
void generate_assert_same(const struct outcome *a, const struct outcome *b);

#endif
