/* A BERT model, and its forward pass over one text on one thread. */
#ifndef SLM_ENCODER_BERT_H
#define SLM_ENCODER_BERT_H

#include "base/arena.h"
#include "encoder.h"
#include "kernels/kernels.h"
#include "model/model.h"

#define BERT_MAX_LAYERS 48
#define BERT_MAX_FF (4 * ENCODER_MAX_VALUES)

/* The values are those of the key pooling_type. */
enum bert_pooling { BERT_MEAN = 1, BERT_FIRST = 2, BERT_SCORE = 4 };

struct bert_linear {
    struct matrix w;
    const float *bias;
};

struct bert_norm {
    const float *weight, *bias;
};

struct bert {
    const struct kernels *kernels;
    struct model_storage *storage;
    uint32_t n_layers, n_embd, n_ff, n_heads, max_tokens;
    float norm_epsilon;
    enum bert_pooling pooling;
    struct lookup tokens, positions; /* rows are read from the file */
    const float *types;              /* [2][n_embd] */
    struct bert_norm embedding_norm;
    struct bert_layer {
        struct bert_linear q, k, v, output, up, down;
        struct bert_norm attention_norm, output_norm;
    } layers[BERT_MAX_LAYERS];
    struct bert_linear pooler, classifier; /* with BERT_SCORE */
};

/* One thread's memory. */
struct bert_buffers {
    float *x, *q;                                        /* [max_tokens][n_embd] */
    uint8_t *pages[ENCODER_MAX_TOKENS / KV_HEAD_TOKENS]; /* a layer's keys and values */
    float *hidden;                                       /* [a batch of tokens][n_ff] */
    float *ones;                                         /* [n_ff] */
    uint8_t *quantized;
    void *scratch;
};

void bert_lay_out(struct bert_buffers *buffers, const struct bert *bert, struct arena *arena);
/* The first n_first tokens have type 0, and the rest type 1. False if the file can no longer be read. */
bool bert_forward(const struct bert *bert, const struct bert_buffers *buffers, const int32_t *ids,
                  size_t n_ids, size_t n_first, float *result);

#endif
