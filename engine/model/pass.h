/* What the parts of the forward pass share. Every thread runs all of a pass, as a sequence of phases (see
 * base/team.h), so each function here is called by all threads with the same arguments. */
#ifndef SLM_MODEL_PASS_H
#define SLM_MODEL_PASS_H

#include "base/arena.h"
#include "base/roster.h"
#include "base/team.h"
#include "kernels/kernels.h"
#include "model/forward.h"

#define UP_TILE_FLOATS (FORWARD_MAX_TOKENS * MATMUL_ROW_UNIT)

struct token {
    const struct kv_view *kv;
    int32_t id;
    uint32_t position;
    uint32_t slot; /* its row in `turns` and `layer_inputs` */
};

struct batch {
    struct token tokens[FORWARD_MAX_TOKENS];
    size_t n_tokens;
    size_t n_prompt_tokens; /* these come first */
    float *stream;          /* [n_tokens][n_embd], the residual stream */
};

struct worker {
    alignas(64) struct team_member member;
    struct forward *forward;
    void *scratch;
    float *up_tile; /* [UP_TILE_FLOATS] */
};

/* The cosines and sines by which one token turns under one rope, times its magnitude. */
struct turn {
    float cos[MODEL_MAX_HEAD_SIZE / 2], sin[MODEL_MAX_HEAD_SIZE / 2];
};

/* Buffers are [tokens][width], with the width of whatever is in them at the time. */
struct forward {
    struct team team;
    struct roster roster;
    struct arena arena;
    const struct model *model;
    const struct kernels *kernels;
    struct forward_options options;
    struct worker *workers;
    atomic_bool lookup_failed;

    /* Once the last state is written, only the tokens that need logits go on, as `tail`. */
    struct batch all, tail;
    size_t last_writing_layer;

    struct turn *turns;  /* [slot][n_ropes] */
    float *layer_inputs; /* [slot][n_layers][n_layer_input] */
    float *normed;
    uint8_t *quantized;
    float *q, *k, *v;
    float *mixed;  /* the output of attention or convolution */
    float *hidden; /* inside the feed-forward block, and the convolution's inputs */
    float *branch; /* a block's output, where it is normalized before the addition */
    float *logits;
};

struct projection {
    const struct matrix *w;
    float *out;              /* [tokens][w->n_rows] */
    bool accumulate;         /* add to out */
    const struct matrix *up; /* if set, out = activation(w x) * (up x) */
};

/* Multiplies each token's row of x, normalized first if `norm` is set, by matrices of one row length. */
void pass_project(struct worker *worker, const struct batch *batch, const float *x, const float *norm,
                  const struct projection *projections, size_t n_projections);
/* gate[i] = activation(gate[i]) * up[i], by the calling thread alone. */
void pass_gate(const struct forward *forward, float *gate, const float *up, size_t n);

enum attention_inputs { ATTENTION_Q = 1, ATTENTION_KV = 2 };

/* Fills a token's turns, by the calling thread alone. */
void attention_fill_turns(const struct forward *forward, const struct token *token);
/* From the stream: the queries, or the keys and values into the cache, or both. */
void attention_prepare(struct worker *worker, const struct batch *batch, const struct layer *layer,
                       unsigned inputs);
/* From the queries and the cache into `mixed`. */
void attention_mix(struct worker *worker, const struct batch *batch, const struct attention *attn);

/* From the stream into `mixed`, updating each sequence's convolution state. */
void conv_mix(struct worker *worker, const struct batch *batch, const struct layer *layer);

#endif
