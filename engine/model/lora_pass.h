/* An adapter's two products, beside those of the matrices that it adapts. All of this is run by the calling
 * thread alone. */
#ifndef SLM_MODEL_LORA_PASS_H
#define SLM_MODEL_LORA_PASS_H

#include "model/lora.h"
#include "model/pass.h"

/* A single token has no phase to prepare it. Each thread multiplies it by its share of A's rows, and by the
 * time that it needs the other shares, their threads have usually left them here. */
struct lora_share {
    _Atomic uint32_t phase; /* 1 + the first item of the phase that the products are for; 0 before a pass */
    /* From the share's first row on, so that a usual one crosses to another core as one line. */
    float products[LORA_MAX_RANK][LORA_MAX_SHARING];
};

struct lora_input {
    struct pass_thread *thread;
    const struct token_batch *batch;
    const float *x;                                  /* [n_tokens][n_cols], after any norm */
    bool is_shared;                                  /* a single token, in shares */
    const struct lora_pair *pairs[LORA_MAX_SHARING]; /* of that token, by place */
};

/* For the linears of one input. `is_unprepared` is for a single token that each thread prepares itself. */
struct lora_input lora_begin(struct pass_thread *thread, const struct token_batch *batch, const float *x,
                             bool is_unprepared, const struct linear *linears, size_t n_linears);
/* A x, once the token's input is whole. */
void lora_project_down(const struct lora_input *in, size_t token, const struct linear *linears,
                       size_t n_linears);
/* Adds B (A x) to the job's rows. */
void lora_project_up(const struct lora_input *in, const struct matmul_job *job);
/* A pair is too short a stream for the processor to foresee, so a single token's is fetched beforehand. */
void lora_prefetch_up(const struct lora_input *in, const struct matmul_job *job);

#endif
