/* A weight matrix in the file's own layout, or a range of its rows. */
#ifndef SLM_QUANT_MATRIX_H
#define SLM_QUANT_MATRIX_H

#include "quant/quant.h"

struct matrix {
    const uint8_t *data; /* needs no alignment */
    enum quant_type type;
    uint32_t n_cols, n_rows; /* inputs, outputs; no rows: absent */
    size_t row_bytes;
};

#endif
