/* The inner loop of loops/attention.h for a converted strip. One load gives a query's factors for four rows,
 * and each row is loaded during the one before it. */
#ifndef SLM_KERNELS_ARM_STRIP_H
#define SLM_KERNELS_ARM_STRIP_H

#include "kernels/arm/ordered.h"

INLINE void add_four_rows(vfloat sums[][MAX_VECTORS], struct strip_shape shape, struct row_run *run,
                          const float *const *factors, size_t first_factor)
{
    vbits row[MAX_VECTORS], words[TILE_QUERIES];
    FOR_VECTORS (v)
        row[v] = load_here(run->at + v * VEC_BYTES);
    FOR_QUERIES (q)
        words[q] = load_here(&factors[q][first_factor]);
    UNROLL
    for (size_t i = 0; i < 4; i++) {
        next_row(run, shape);
        FOR_VECTORS (v) {
            FOR_QUERIES (q)
                sums[q][v] = add_times_word(sums[q][v], row[v], words[q], i);
            if (i < 3)
                row[v] = load_here(run->at + v * VEC_BYTES);
        }
    }
}

#endif
