/* Low-rank adaptation: a matrix M that has a pair of thin ones gives M x + scale * B (A x). M stays as it is,
 * so tokens with different adapters share its product. */
#ifndef SLM_MODEL_LORA_H
#define SLM_MODEL_LORA_H

#include "base/arena.h"
#include "model/forward.h"

#define LORA_MAX_RANK 256
#define LORA_MAX_SHARING 4 /* matrices that take the same input */

/* A matrix of a layer that can have a pair. */
struct lora_target {
    const char *name; /* in GGUF, between "blk.N." and ".weight" */
    size_t offset;    /* in struct layer */
    size_t place;     /* among those that take the same input */
};

/* The first LORA_DENSE are those of attention and the feed-forward block. */
enum { LORA_Q, LORA_K, LORA_V, LORA_OUTPUT, LORA_GATE, LORA_UP, LORA_DOWN, LORA_DENSE };
extern const struct lora_target lora_targets[];

static inline const struct matrix *lora_matrix(const struct layer *layer, size_t target)
{
    return (const void *)((const char *)layer + lora_targets[target].offset);
}

struct lora_pair {
    const struct matrix *base;
    struct matrix a;   /* F16, with a row for each rank */
    const uint16_t *b; /* F16 and transposed: [rank][b_stride], of which the base has the first n_rows */
    size_t b_stride;
    float scale;
    size_t place; /* its target's */
};

struct lora {
    struct lora_pair *pairs; /* by the address of their base */
    size_t n_pairs;
    float *products[LORA_MAX_SHARING]; /* by place, [FORWARD_MAX_TOKENS][rank]: scale * A x of a batch */
};

/* What lora_read takes from the arena, at most. */
size_t lora_bytes(const struct gguf *file);
/* Reads the tensors of a file in llama.cpp's format, and checks them against the model. */
int lora_read(struct lora *lora, const struct gguf *file, const struct model *model, struct arena *arena,
              struct error *err);
/* NULL if the matrix has none, or `lora` is NULL. */
const struct lora_pair *lora_find(const struct lora *lora, const struct matrix *base);

#endif
