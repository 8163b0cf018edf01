/* The model with LoRA's pairs, forwards and backwards. It is a pass of its own, because the engine's keeps
 * none of what gradients need. Its results do not depend on the number of threads. */
#ifndef SLMCTL_TRAIN_NETWORK_H
#define SLMCTL_TRAIN_NETWORK_H

#include "kernels/kernels.h"
#include "model/lora.h"

#define NETWORK_MAX_SEQUENCES 6
#define NETWORK_LOGIT_ROWS ((size_t)48) /* that are computed together */

/* A prompt, and the answer that is to follow it. */
struct sequence {
    const int32_t *ids;
    uint32_t n_ids, n_answer_ids; /* the first includes the second */
};

struct network_options {
    enum cpu_level cpu;
    uint32_t n_threads;
    uint32_t rank;
    float scale;
    uint32_t first_layer; /* those below it get no pairs, and cost no memory */
    uint32_t max_tokens;  /* in one pass */
};

/* A matrix and its pair. */
struct adapted {
    const struct matrix *base;
    /* A copy of the base, since a gradient runs across its quantized blocks. It has five bits, which
     * multiply faster than eight, and whose error is small beside the noise of a batch. */
    struct matrix transposed;
    float *a, *b; /* [rank][n_cols] and, transposed, [rank][n_rows]; NULL below first_layer */
    float *a_gradient, *b_gradient;
    float *products; /* [tokens][rank]: scale * A x */
};

/* What a layer keeps for the way back, each [tokens][width]. */
struct network_layer {
    const struct layer *weights;
    struct adapted matrices[LORA_DENSE];
    float *input, *middle;    /* the stream, before attention and before the feed-forward block */
    float *raw_q, *raw_k;     /* before their norms; without those, the same as q and k */
    float *q, *k, *v, *mixed; /* as attention takes them, and its output */
    float *gate, *up;
    float *attn_branch, *ffn_branch; /* before their post norms, if there are any */
};

/* The tokens of a pass. The start that all sequences share is there once, as segment 0. */
struct segments {
    size_t starts[NETWORK_MAX_SEQUENCES + 2], n_segments;
};

struct network {
    struct arena arena;
    const struct model *model;
    const struct kernels *kernels;
    struct network_options options;
    size_t n_weights;
    float *weights, *gradients; /* by layer and matrix: A, and then B transposed */
    struct network_layer *layers;

    struct segments segments;
    size_t n_tokens;
    int32_t *ids, *targets; /* a target is the id that is to follow, or -1 */
    float *rotations; /* [tokens][n_ropes][MODEL_MAX_HEAD_SIZE]: cosines, and in the second half sines */
    float *stream, *normed, *hidden, *logits, *losses;
    float *d_stream, *d_normed, *d_branch, *d_hidden, *d_mixed, *d_q, *d_k, *d_v; /* gradients */
    float *d_head_k, *d_head_v; /* as each head of queries gives them, so as wide as d_q */
    float *d_products;
    uint8_t *quantized;
    char *scratch; /* [n_threads][scratch_bytes] */
    size_t scratch_bytes;
};

/* Whether the model has only layers that this can train. */
bool network_supports(const struct model *model);
/* All that network_open takes, and in *n_weights how many of them the pairs have. */
uint64_t network_bytes(const struct model *model, const struct network_options *options, size_t *n_weights);
/* The model is loaded. Weights and gradients start at zero. Call network_close whatever the outcome. */
int network_open(struct network *net, const struct model *model, const struct network_options *options,
                 struct error *err);
void network_close(struct network *net);

/* How many tokens a pass over these sequences has. */
size_t network_count_tokens(const struct sequence *sequences, size_t n_sequences);
/* Adds the cross-entropy of every token of the answers to *loss, and `weight` times its gradient to the
 * gradients. */
int network_learn(struct network *net, const struct sequence *sequences, size_t n_sequences, float weight,
                  double *loss, struct error *err);

/* --- For the parts of the pass --- */

#define PRAGMA(text) _Pragma(#text)
/* Before a loop whose turns are independent, in a function that has `net`. */
#define IN_PARALLEL PRAGMA(omp parallel for schedule(guided) num_threads(net->options.n_threads))

/* The calling thread's. */
void *network_scratch(const struct network *net);

size_t adapted_scratch_bytes(size_t width);
/* Describes the transposed copy, and takes its room. */
void adapted_lay_out(struct adapted *matrix, struct arena *arena);
void adapted_transpose(const struct network *net, const struct adapted *matrix);
/* For rows of x, as many as the pass has tokens or, for a plain matrix, n_tokens. */
void adapted_forward(const struct network *net, const struct adapted *matrix, const float *x, float *out,
                     bool accumulates);
void plain_forward(const struct network *net, const struct matrix *w, const float *x, size_t n_tokens,
                   float *out);
/* From the output's gradient, adds to the pair's, and gives the input's. */
void adapted_backward(const struct network *net, const struct adapted *matrix, const float *x,
                      const float *d_out, float *d_x, bool accumulates);

size_t attention_scratch_bytes(size_t max_tokens);
/* From q, k and v to `mixed`; and from d_mixed to d_q, d_head_k and d_head_v. */
void attention_forward(const struct network *net, const struct network_layer *layer);
void attention_backward(const struct network *net, const struct network_layer *layer);

#endif
