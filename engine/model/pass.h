/* What the parts of the forward pass share. Every thread runs all of a pass, as a sequence of phases (see
 * base/team.h), so each function here is called by all threads with the same arguments. */
#ifndef SLM_MODEL_PASS_H
#define SLM_MODEL_PASS_H

#include <math.h>

#include "base/arena.h"
#include "base/team.h"
#include "kernels/kernels.h"
#include "model/forward.h"

#define UP_TILE_FLOATS (FORWARD_MAX_TOKENS * MATMUL_ROW_UNIT)

struct token {
    const struct kv_view *kv;
    const struct lora *lora; /* or NULL */
    int32_t id;
    uint32_t position;
    uint32_t slot; /* its row in `rotations` and `layer_inputs` */
};

struct token_batch {
    struct token tokens[FORWARD_MAX_TOKENS];
    size_t n_tokens;
    size_t n_prompt_tokens; /* these come first */
    float *stream;          /* [n_tokens][n_embd], the residual stream */
};

struct placed_span {
    const struct span *span;
    uint32_t first_slot;
};

struct pass_thread {
    struct team_member *member;
    struct forward *forward;
    void *scratch;
    float *up_tile;     /* [UP_TILE_FLOATS] */
    float *normed;      /* the thread's own input, for a batch of one token */
    uint8_t *quantized; /* likewise */
    struct lora_share *lora_share;
};

/* The cosines and sines by which one token is rotated under one rope, times its magnitude. */
struct rotation {
    float cos[MODEL_MAX_HEAD_SIZE / 2], sin[MODEL_MAX_HEAD_SIZE / 2];
};

/* Buffers are [tokens][width], with the width of whatever is in them at the time. */
struct forward {
    struct team *team;
    struct arena arena;
    const struct model *model;
    const struct kernels *kernels;
    struct forward_options options;
    struct pass_thread *threads;
    atomic_bool lookup_failed;

    /* Once the last state is written, only the tokens that need logits go on, as `tail`. */
    struct token_batch all, tail;
    size_t last_writing_layer;
    struct placed_span spans[FORWARD_MAX_TOKENS]; /* in `all` */
    size_t n_spans;

    struct rotation *rotations; /* [slot][n_ropes] */
    float *layer_inputs;        /* [slot][n_layers][n_layer_input] */
    float *normed;
    uint8_t *quantized;
    float *q, *k, *v; /* k and v also hold the delta rule's betas and alphas */
    float *head_gates;
    float *mixed;  /* the output of the mixer */
    float *hidden; /* inside the feed-forward block, and a convolution's inputs */
    float *branch; /* a block's output, where it is normalized before the addition */
    float *logits;
};

/* A linear layer without bias, and where its output goes. */
struct linear {
    const struct matrix *w;
    float *out;              /* [tokens][w->n_rows] */
    bool accumulate;         /* add to out */
    const struct matrix *up; /* if set, out = activation(w x) * (up x) */
};

/* Multiplies each token's row of x, normalized first if `norm` is set, by matrices of one row length.
 * x is none of their outputs. */
void linear_apply(struct pass_thread *thread, const struct token_batch *batch, const float *x,
                  const float *norm, const struct linear *linears, size_t n_linears);
/* gate[i] = activation(gate[i]) * up[i], by the calling thread alone. */
void linear_gate(const struct forward *forward, float *gate, const float *up, size_t n);

enum attention_inputs { ATTENTION_Q = 1, ATTENTION_KV = 2 };

/* Fills a token's rotations, by the calling thread alone. */
void attention_fill_rotations(const struct forward *forward, const struct token *token);
/* From the stream: the queries, or the keys and values into the cache, or both. */
void attention_prepare(struct pass_thread *thread, const struct token_batch *batch, const struct layer *layer,
                       unsigned inputs);
/* From the queries and the cache into `mixed`. */
void attention_mix(struct pass_thread *thread, const struct token_batch *batch, const struct attention *attn);

/* Both go from the stream into `mixed`, and update each sequence's state. `batch` is the pass's `all`. */
void conv_mix(struct pass_thread *thread, const struct token_batch *batch, const struct layer *layer);
void delta_mix(struct pass_thread *thread, const struct token_batch *batch, const struct layer *layer);
size_t delta_scratch_bytes(const struct delta_rule *delta);

/* Values that a layer needs of earlier tokens too. The next three are run by the calling thread alone. */
struct conv_inputs {
    const float *rows; /* the batch's */
    size_t stride;
    size_t offset; /* among a state's inputs */
    size_t n_channels;
};

/* The row of a position in the span, or of one before it that the sequence has kept. */
const float *conv_input(const struct forward *forward, const struct placed_span *placed,
                        const struct conv_inputs *in, int64_t position);
/* Convolves some channels, from first_position to the span's end, into rows of that many. */
void conv_apply(const struct forward *forward, const struct placed_span *placed, const struct conv_inputs *in,
                const float *taps, struct team_range channels, uint32_t first_position, float *out);
/* Keeps what the next span needs of these channels, in place of what this one has read. */
void conv_keep(const struct forward *forward, const struct placed_span *placed, const struct conv_inputs *in,
               struct team_range channels);

static inline uint32_t span_end(const struct span *span)
{
    return span->first_position + span->n_tokens;
}

static inline uint32_t span_sure_end(const struct span *span)
{
    return span_end(span) - span->n_unsure;
}

static inline float sigmoid(float x)
{
    return 1 / (1 + expf(-x));
}

#endif
