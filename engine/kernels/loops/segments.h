/* What the kernels for few tokens and for many share: where a job's rows are, and the arithmetic of a
 * product. */
#ifndef SLM_KERNELS_LOOPS_SEGMENTS_H
#define SLM_KERNELS_LOOPS_SEGMENTS_H

#include "kernels/loops/blocks.h"

/* A segment is the weights that share a scale: a group, or half of one. Segments are numbered within a
 * chunk, in the order of their columns. */
INLINE size_t group_segments(struct block_format format)
{
    return format.has_halves ? 2 : 1;
}

INLINE size_t segment_of(struct block_format format, size_t group, size_t half)
{
    return format.has_halves ? 2 * group + half : group;
}

/* Q6_K's are added up in the order in which q6_k_piece reads them. */
INLINE size_t nth_segment(struct block_format format, size_t i)
{
    return format.type == QUANT_Q6_K ? q6_k_half_group(i) : i;
}

/* Rows past the end of the job repeat its last one. */
INLINE const uint8_t *job_row(const struct matmul_job *job, size_t row)
{
    return job->w->data + min_size(row, job->row_end - 1) * job->w->row_bytes;
}

/* Copies n_bytes of rows that cannot be read in place. */
static __attribute__((noinline)) void stage_rows(uint8_t *stage, const struct matmul_job *job, size_t row,
                                                 size_t row_step, size_t offset, size_t n_bytes)
{
    for (size_t r = 0; r < VEC_FLOATS; r++)
        memcpy(stage + r * n_bytes, job_row(job, row + r * row_step) + offset, n_bytes);
}

/* Some columns of the rows row, row + row_step, and so on. `stage` has room for them. */
INLINE struct band band_at(struct block_format format, void *stage, const struct matmul_job *job, size_t row,
                           size_t row_step, size_t col, size_t n_cols)
{
    size_t offset = col / GROUP / format.block_groups * format.block_bytes;
    if (row + (VEC_FLOATS - 1) * row_step < job->row_end)
        return band_of(job->w->data + row * job->w->row_bytes + offset, row_step * job->w->row_bytes);
    size_t n_bytes = n_cols / GROUP / format.block_groups * format.block_bytes;
    stage_rows(stage, job, row, row_step, offset, n_bytes);
    return band_of(stage, n_bytes);
}

/* The next three give a token's side of the product with segment `index`. */
INLINE dot_sums segment_start(struct block_format format, const struct input_chunk *x, size_t index)
{
    if (format.zero == 0)
        return dot_start(float_to_bits(DOT_BASE), format.is_wide);
    const uint32_t *starts = format.zero == 8    ? x->starts_8
                             : format.zero == 16 ? x->starts_16
                             : format.zero == 32 ? x->half_starts_32
                                                 : x->starts_128;
    return dot_start(starts[index], format.is_wide);
}

/* Adds the finished sums, times both scales, to `total`. */
INLINE vfloat segment_add(vfloat total, struct block_format format, const struct input_chunk *x, size_t index,
                          dot_sums sums, vfloat scale)
{
    size_t group = index / group_segments(format);
    vfloat x_scale = vec_splat(x->scales[group]);
#if DOT_MULTIPLIES
    if (has_factor(format))
        return vec_accumulate(total, vec_to_float(dot_finish_times(sums, (vbits)scale)), x_scale);
#endif
    vint whole = dot_finish(sums, format.is_wide);
    if (DOT_BASE != 0)
        return vec_fma(vec_fma((vfloat)whole, x_scale, vec_splat(x->minus_bases[group])), scale, total);
    return vec_accumulate(total, vec_to_float(whole) * scale, x_scale);
}

/* What the offset is multiplied by. */
INLINE const float *segment_sum(struct block_format format, const struct input_chunk *x, size_t index)
{
    return format.has_halves ? &x->half_sums[index] : &x->sums[index];
}

#endif
