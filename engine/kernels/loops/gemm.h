/* General products of float matrices, for thin ones such as an adapter's. Each element of the result is one
 * chain of multiply-adds, so it is the same in whatever tile it falls. */
#ifndef SLM_KERNELS_LOOPS_GEMM_H
#define SLM_KERNELS_LOOPS_GEMM_H

#include "kernels/loops/vector.h"

#define GEMM_ROWS 4
#define GEMM_VECTORS 2

/* Of each of its vectors, the tile has the first n_floats. */
INLINE void gemm_tile(const struct gemm_job *job, enum quant_type type, size_t row, size_t n_rows, size_t col,
                      size_t n_vectors, size_t n_floats)
{
    size_t value_bytes = type == QUANT_F32 ? 4 : 2;
    float *out = job->out + row * job->out_stride + col;
    const float *a = job->a + row * job->a_row_stride;
    const uint8_t *b = (const uint8_t *)job->b + col * value_bytes;
    vfloat sums[GEMM_ROWS * GEMM_VECTORS];
    UNROLL
    for (size_t i = 0; i < n_rows * n_vectors; i++)
        sums[i] = vec_load_some(QUANT_F32, out + i / n_vectors * job->out_stride + i % n_vectors * VEC_FLOATS,
                                n_floats);
    for (size_t k = 0; k < job->depth; k++, a += job->a_col_stride, b += job->b_stride * value_bytes) {
        UNROLL
        for (size_t i = 0; i < n_rows * n_vectors; i++)
            sums[i] =
                vec_fma(vec_splat(a[i / n_vectors * job->a_row_stride]),
                        vec_load_some(type, b + i % n_vectors * VEC_FLOATS * value_bytes, n_floats), sums[i]);
    }
    UNROLL
    for (size_t i = 0; i < n_rows * n_vectors; i++)
        vec_store_some(out + i / n_vectors * job->out_stride + i % n_vectors * VEC_FLOATS, sums[i], n_floats);
}

INLINE void gemm_rows(const struct gemm_job *job, enum quant_type type, size_t row, size_t n_rows)
{
    size_t col = 0;
    for (; col + GEMM_VECTORS * VEC_FLOATS <= job->n_cols; col += GEMM_VECTORS * VEC_FLOATS)
        gemm_tile(job, type, row, n_rows, col, GEMM_VECTORS, VEC_FLOATS);
    for (; col < job->n_cols; col += VEC_FLOATS)
        gemm_tile(job, type, row, n_rows, col, 1, min_size(job->n_cols - col, VEC_FLOATS));
}

INLINE void gemm_of_type(struct gemm_job job, enum quant_type type)
{
    size_t row = 0;
    for (; row + GEMM_ROWS <= job.n_rows; row += GEMM_ROWS)
        gemm_rows(&job, type, row, GEMM_ROWS);
    for (; row < job.n_rows; row++)
        gemm_rows(&job, type, row, 1);
}

static void gemm(const struct gemm_job *job)
{
    if (job->b_type == QUANT_F32)
        gemm_of_type(*job, QUANT_F32);
    else
        gemm_of_type(*job, QUANT_F16);
}

#endif
