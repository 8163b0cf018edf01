/* The forward pass, over a bounded batch of tokens from several sequences.
 *
 * For one build, model file and CPU level, a token's logits depend only on its sequence's tokens and their
 * roles: not on the batch, the chunking or the number of threads. */
#ifndef SLM_MODEL_FORWARD_H
#define SLM_MODEL_FORWARD_H

#include "base/cpu.h"
#include "model/recurrent.h"

#define FORWARD_MAX_TOKENS 128 /* in one batch */

/* Where one sequence's state lives. The caller provides the pages of every position that a pass writes or
 * attends to, each aligned to 64 bytes; their previous contents do not matter. */
struct kv_view {
    uint8_t **pages[KV_KINDS];     /* by position / KV_PAGE_TOKENS */
    struct recurrent_state *state; /* NULL if the model needs none */
};

/* Consecutive tokens of one sequence. A batch has at most one span per sequence. */
struct span {
    const struct kv_view *kv;
    const int32_t *ids;
    uint32_t n_tokens, first_position;
    uint32_t n_logits; /* the last n_logits tokens get logits */
    /* The last n_unsure tokens may be undone: the sequence's next span may start at the first of them, or up
     * to RECURRENT_MAX_PENDING later. */
    uint32_t n_unsure;
    bool is_prompt;          /* the role picks the kernels for attention and float matrices */
    const struct lora *lora; /* or NULL */
};

struct pass_thread;
struct linear;

/* Sees the [n_tokens][n_cols] inputs of matrices that share them, as a phase of the pass (see pass.h). */
struct forward_observer {
    void (*observe)(struct forward_observer *observer, struct pass_thread *thread,
                    const struct linear *linears, size_t n_linears, const float *inputs, size_t n_tokens);
};

struct forward_options {
    enum cpu_level cpu;
    uint32_t n_threads;
    uint32_t max_logits;               /* rows of logits in one batch, at most FORWARD_MAX_TOKENS */
    struct forward_observer *observer; /* or NULL */
};

struct forward;

/* For the memory plan: all that forward_new allocates, and the threads' stacks as far as they are used. */
uint64_t forward_bytes(const struct model *model, const struct forward_options *options);
int forward_new(struct forward **out, const struct model *model, const struct forward_options *options,
                struct error *err);
void forward_free(struct forward *forward);

/* Returns [rows][n_vocab] logits in the order of the spans, the caller's to change until the next call.
 * Allocates nothing. NULL only if a row of an embedding could not be read from the model file. */
float *forward_run(struct forward *forward, const struct span *spans, size_t n_spans);

#endif
