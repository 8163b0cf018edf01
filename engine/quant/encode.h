/* Encoding one block, with each rounding error passed on to the values that are still to be rounded. */
#ifndef SLM_QUANT_ENCODE_H
#define SLM_QUANT_ENCODE_H

#include "quant/quant.h"

/* Values are rounded in the order of their ranks. */
struct quant_feedback {
    const uint8_t *order; /* each rank's place in the block */
    const float *factors; /* rank k > j gains the error of rank j times factors[j * stride + k] */
    size_t stride;
};

/* `values` are by rank, and each is replaced by its error. `importance` is by place, as for quant_encode. */
void quant_encode_block(enum quant_type type, float *values, const float *importance,
                        const struct quant_feedback *feedback, void *dst);

#endif
