/* The sums of x[i] * x[j] over the inputs x of a matrix. A wide matrix is cut into parts, between whose
 * columns nothing is summed, so time and memory grow as the width. */
#ifndef SLMCTL_CONVERT_MOMENTS_H
#define SLMCTL_CONVERT_MOMENTS_H

#include "kernels/kernels.h"

#define MOMENTS_TILE QUANT_GROUP_VALUES
/* With 1280, SmolLM2 135M has 7% less divergence, for a quarter more memory; with 256, 18% more. */
#define MOMENTS_MAX_PART_COLS 512

struct moments {
    size_t n_cols;    /* a multiple of MOMENTS_TILE */
    size_t part_cols; /* of every part but the last, in whole blocks of any type that fits n_cols */
    float sums[];     /* for each part, the tiles up to the diagonal, row by row */
};

size_t moments_bytes(size_t n_cols);
/* NULL if out of memory; else the caller frees it. */
struct moments *moments_new(size_t n_cols);
/* From [n_tokens][n_cols] to [strips][n_tokens][MOMENTS_TILE]. Tokens that stand far out are scaled down. */
void moments_gather_panels(float *restrict panels, const float *restrict inputs, size_t n_tokens,
                           size_t n_cols);
/* Adds the tokens to one strip of MOMENTS_TILE columns. Strips are independent of each other. */
void moments_add(struct moments *moments, size_t strip, const float *panels, size_t n_tokens,
                 const struct kernels *kernels);
/* For two columns of the same part. */
float moments_at(const struct moments *moments, size_t i, size_t j);

#endif
