/* Unpacking a slab: some columns of a panel of rows, small enough for the first-level cache. In a slab a
 * vector holds the same columns of VEC_FLOATS rows, so a token's values can be broadcast against it and no
 * sum ever crosses a vector. */
#ifndef SLM_KERNELS_LOOPS_SLAB_H
#define SLM_KERNELS_LOOPS_SLAB_H

#include "kernels/loops/blocks.h"

#define PANEL_ROWS (PANEL_VECTORS * VEC_FLOATS)
#define SLAB_GROUPS 16
#define SLAB_FLOAT_COLS 128
#define MAX_GROUP_LINES 24 /* four segments of four words */

/* With 32-bit sums, a sum that starts from the bits of this float is itself a float, FLOAT_BASE plus the sum.
 * One multiply-add then converts and scales it, exactly if the scale has two bits to spare. */
#define FLOAT_BASE 0x1.8p23f

/* One word for each row of the panel. */
struct line {
    vbits v[PANEL_VECTORS];
};

/* Float weights take a line per column. A group of quantized weights takes one or more segments, each the
 * integer products that share a scale: a line of starting sums, which cancel the 128 that is added to the
 * activations, a line of scales, and lines of four signed weights. */
struct slab {
    struct line lines[SLAB_GROUPS * MAX_GROUP_LINES];
    struct line offsets[2][SLAB_GROUPS]; /* of each group, and what its second half has on top */
    struct quant_group groups[VEC_FLOATS][SLAB_GROUPS];
};

/* A group is cut in parts where its halves have their own scales. 16-bit sums have no room for 8-bit weights,
 * so there each part is cut again, in planes of high and low nibbles. */
INLINE size_t n_parts(struct block_format format)
{
    return format.has_halves ? 2 : 1;
}

INLINE size_t n_planes(struct block_format format)
{
    return DOT_WORDS || format.n_bits < 8 ? 1 : 2;
}

INLINE size_t segment_words(struct block_format format)
{
    return GROUP / 4 / n_parts(format);
}

INLINE vbits signed_weights(struct block_format format, vbits codes, size_t plane)
{
    if (n_planes(format) == 1)
        return (vbits)((vbytes)codes - (uint8_t)(1 << (format.n_bits - 1)));
    return plane == 0 ? (vbits)((vbytes)(codes >> 4 & LOW_NIBBLES) - 8) : codes & LOW_NIBBLES;
}

/* codes[half][word] and floats[] = { scale, scale, offset, offset } each hold one value per row. */
INLINE void write_group(struct slab *slab, size_t group, size_t v, struct block_format format,
                        const vbits *const codes[2], const vbits *floats)
{
    size_t n_segments = n_parts(format) * n_planes(format);
    UNROLL
    for (size_t segment = 0; segment < n_segments; segment++) {
        struct line *lines = slab->lines + (group * n_segments + segment) * (2 + segment_words(format));
        size_t part = segment / n_planes(format), plane = segment % n_planes(format);
        vint bias = { 0 };
        UNROLL
        for (size_t i = 0; i < segment_words(format); i++) {
            vbits weights = signed_weights(format, codes[part + i / 4][i % 4], plane);
            bias = vec_dot(bias, (vbits){ 0 } + SIGN_BITS, weights);
            lines[2 + i].v[v] = weights;
        }
        lines[0].v[v] = DOT_WORDS ? (vbits)vec_splat(FLOAT_BASE) - (vbits)bias : (vbits)(0 - (vshort)bias);
        lines[1].v[v] = plane + 1 < n_planes(format) ? (vbits)((vfloat)floats[part] * 16) : floats[part];
    }
    if (format.has_offset) {
        float centre = (float)((1 << (format.n_bits - 1)) - format.zero);
        slab->offsets[0][group].v[v] =
            (vbits)vec_fma((vfloat)floats[0], vec_splat(centre), (vfloat)floats[2]);
        if (format.has_halves) /* such a format is centred already */
            slab->offsets[1][group].v[v] = (vbits)((vfloat)floats[3] - (vfloat)floats[2]);
    }
}

/* A step's floats in the four words of each lane, for one transposition to sort out. */
INLINE vbits merge_floats(struct block_format format, const struct step *step)
{
    vint word = vec_indexes() & 3;
    vfloat merged = step->scale[0];
    if (format.has_halves)
        merged = vec_select(word == 1, step->scale[1], merged);
    if (format.has_offset)
        merged = vec_select(word == 2, step->offset[0], merged);
    if (format.has_offset && format.has_halves)
        merged = vec_select(word == 3, step->offset[1], merged);
    return (vbits)merged;
}

/* Unpacks the chunk that starts at `group`, of VEC_FLOATS rows, into vector v of the slab's lines. */
INLINE void unpack_chunk(struct slab *slab, size_t group, size_t v, struct block_format format,
                         const uint8_t *const rows[VEC_FLOATS], size_t n_groups)
{
    vbits steps[8 / VEC_LANES][3][VEC_FLOATS]; /* the codes of each half, and the floats */
    for (size_t r = 0; r < VEC_FLOATS; r++) {
        const uint8_t *chunk = rows[r] + group / format.block_groups * format.block_bytes;
        struct chunk_scales scales = chunk_scales(format, chunk);
        UNROLL
        for (size_t i = 0; i < chunk_groups(format) / VEC_LANES; i++) {
            struct step step = unpack_step(format, chunk, &scales, i * VEC_LANES, n_groups);
            steps[i][0][r] = step.codes[0];
            steps[i][1][r] = step.codes[1];
            steps[i][2][r] = merge_floats(format, &step);
        }
    }
    for (size_t i = 0; i < chunk_groups(format) / VEC_LANES; i++)
        for (size_t square = 0; square < 3; square++)
            vec_transpose(steps[i][square]);
    for (size_t g = 0; g < n_groups; g++) {
        vbits(*step)[VEC_FLOATS] = steps[g / VEC_LANES];
        size_t word = g % VEC_LANES * 4;
        const vbits *const codes[2] = { &step[0][word], &step[1][word] };
        write_group(slab, group + g, v, format, codes, &step[2][word]);
    }
}

/* Rows past the end of the job repeat its last one. */
INLINE const uint8_t *panel_row(const struct matmul_job *job, size_t row)
{
    return job->w->data + min_size(row, job->row_end - 1) * job->w->row_bytes;
}

INLINE void unpack_block_slab(struct slab *slab, struct block_format format, const struct matmul_job *job,
                              size_t row, size_t col, size_t n_groups)
{
    size_t offset = quant_row_bytes(job->w->type, col);
    for (size_t v = 0; v < PANEL_VECTORS; v++) {
        const uint8_t *rows[VEC_FLOATS];
        for (size_t r = 0; r < VEC_FLOATS; r++) {
            rows[r] = panel_row(job, row + v * VEC_FLOATS + r) + offset;
            if (format.type == QUANT_GROUPS) {
                quant_unpack(job->w->type, rows[r], slab->groups[r], n_groups * GROUP);
                rows[r] = (const uint8_t *)slab->groups[r];
            }
        }
        size_t g = 0;
        for (; g + chunk_groups(format) <= n_groups; g += chunk_groups(format))
            unpack_chunk(slab, g, v, format, rows, chunk_groups(format));
        if (format.block_groups == 1 && g < n_groups)
            unpack_chunk(slab, g, v, format, rows, n_groups % VEC_LANES);
    }
}

static void unpack_float_slab(struct slab *slab, const struct matmul_job *job, size_t row, size_t col,
                              size_t n_cols)
{
    size_t value_bytes = job->w->type == QUANT_F32 ? 4 : 2;
    for (size_t v = 0; v < PANEL_VECTORS; v++) {
        for (size_t i = 0; i < n_cols; i += VEC_FLOATS) {
            vbits square[VEC_FLOATS];
            for (size_t r = 0; r < VEC_FLOATS; r++) {
                const uint8_t *at = panel_row(job, row + v * VEC_FLOATS + r) + (col + i) * value_bytes;
                square[r] = (vbits)vec_load_some(job->w->type, at, n_cols - i);
            }
            vec_transpose(square);
            for (size_t c = 0; c < VEC_FLOATS; c++)
                slab->lines[i + c].v[v] = square[c];
        }
    }
}

#endif
