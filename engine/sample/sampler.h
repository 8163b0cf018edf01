/* Picks the next token from a row of logits. A sampler is working memory only: what it picks depends on its
 * arguments alone, so all jobs share one. */
#ifndef SLM_SAMPLE_SAMPLER_H
#define SLM_SAMPLE_SAMPLER_H

#include <stddef.h>

#include "base/arena.h"
#include "sample/sampling.h"

/* Why sampler_pick finds no token. */
#define SAMPLER_FAILURE "the model's output is not a number; its file may be damaged"

struct sampler {
    uint32_t n_vocab;
    float *block_maxima;
    uint8_t *penalized; /* a bit per token; all clear between calls */
    /* The tokens still in the running, by ascending id, with their logits and later their weights. */
    int32_t *ids;
    float *values;
    size_t n_candidates;
};

/* Takes the buffers from `arena`. Only ids below n_vocab are ever picked, however long the rows are. */
void sampler_lay_out(struct sampler *sampler, uint32_t n_vocab, struct arena *arena);
/* ERR_INVALID, naming the setting that is out of range. */
int sampler_check(const struct engine_sampling *settings, struct error *err);
/* The number in [0, 1) that decides the token at a position. */
double sampler_random(uint64_t seed, size_t position);
/* Ignores NaN; minus infinity if there is nothing else. */
float sampler_maximum(const float *values, size_t n_values);
/* Applies the presence and frequency penalties, which count the answer's tokens and not the prompt's. */
void sampler_penalize_answer(struct sampler *sampler, float *logits, const struct engine_sampling *settings,
                             const int32_t *answer, size_t n_answer);
/* The token that follows history[n_history]. May change `logits`. A logit that is NaN or minus infinity is
 * never picked, and the result is -1 if all are. */
int32_t sampler_pick(struct sampler *sampler, float *logits, const struct engine_sampling *settings,
                     const int32_t *history, size_t n_history);

#endif
