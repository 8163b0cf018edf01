/* Rounding with error feedback, as in GPTQ (Frantar et al., 2022). Columns are rounded one after the other.
 * As far as the inputs of the later ones foretell a column's own, their weights take over its error. */
#ifndef SLMCTL_CONVERT_FEEDBACK_H
#define SLMCTL_CONVERT_FEEDBACK_H

#include "base/arena.h"
#include "tools/slmctl/convert/moments.h"

#define FEEDBACK_MAX_ROWS 16

/* A column's rank is its place in the order of rounding, which keeps parts and blocks together. */
struct feedback {
    const struct kernels *kernels;
    const struct moments *moments; /* for which the rest was computed; or NULL */
    size_t block_values;           /* likewise */
    uint32_t *order;               /* the column of each rank */
    float *factors;    /* [rank][stride]: how much of its error each later rank of its part takes over */
    float *importance; /* by column: the energy of its input that the later ones do not foretell */
};

/* For matrices with at most max_cols columns. */
void feedback_take_buffers(struct feedback *feedback, struct arena *arena, size_t max_cols);
/* Turns to a matrix of a block type. False if the moments are of no use, as after an overflow. */
bool feedback_begin(struct feedback *feedback, const struct moments *moments, enum quant_type type);
/* Encodes up to FEEDBACK_MAX_ROWS finite rows. `scratch` has room for as many. Any thread may call it. */
void feedback_encode(const struct feedback *feedback, enum quant_type type, const float *rows, size_t n_rows,
                     float *scratch, uint8_t *dst);

#endif
