/* Matrix products for many tokens. A panel of rows is unpacked a slab of columns at a time, small enough for
 * the first-level cache, and every token runs over it. In the panel a vector holds the same columns of
 * VEC_FLOATS rows, and a token's values are broadcast against it, so no sum ever crosses a vector. */
#ifndef SLM_KERNELS_LOOPS_PANELS_H
#define SLM_KERNELS_LOOPS_PANELS_H

#include "kernels/loops/blocks.h"

#define PANEL_VECTORS 2
#define PANEL_ROWS (PANEL_VECTORS * VEC_FLOATS)
#define SLAB_GROUPS 16
#define SLAB_FLOAT_COLS 128
#define MAX_GROUP_VECTORS 26 /* group_vectors of the widest format */

/* With 32-bit sums, a sum that starts from the bits of this float is itself a float, FLOAT_BASE plus the sum.
 * One multiply-add then converts and scales it, exactly if the scale has two bits to spare. */
#define FLOAT_BASE 0x1.8p23f

struct panel_input {
    uint32_t q[GROUP / 4];      /* bytes, with 128 added to make them unsigned */
    float scale, minus_base;    /* the latter is -FLOAT_BASE * scale */
    float sum, second_half_sum; /* of the values, scaled */
};
_Static_assert(sizeof(struct panel_input) == 3 * GROUP / 2, "matmul_input_bytes counts on this");

struct panel {
    vfloat totals[MATMUL_PANELS_MAX_TOKENS][PANEL_VECTORS];
    vbits slab[SLAB_GROUPS * MAX_GROUP_VECTORS][PANEL_VECTORS];
    struct quant_group groups[VEC_FLOATS][SLAB_GROUPS];
};
_Static_assert(sizeof(struct panel) <= 160 * KIB, "matmul_scratch_bytes counts on this");

static void quantize_for_panels(void *dst, const float *x, size_t n)
{
    for (struct panel_input *input = dst; n > 0; input++, x += GROUP, n -= GROUP) {
        vint rounded[GROUP / VEC_FLOATS], sums[2] = { 0 };
        float scale = float_from_bits(float_to_bits(round_group(rounded, x)) & ~3u);
        UNROLL
        for (size_t i = 0; i < GROUP; i += VEC_FLOATS) {
            vint v = rounded[i / VEC_FLOATS];
            vec_store_int8((char *)input->q + i, v ^ -128);
            sums[i / 16] += v;
        }
        input->scale = scale;
        input->minus_base = -FLOAT_BASE * scale;
        input->sum = vec_sum(vec_to_float(sums[0] + sums[1])) * scale;
        input->second_half_sum = vec_sum(vec_to_float(sums[1])) * scale;
    }
}

/* A group lies in the slab as segments, each the integer products that share one float scale: a vector of
 * starting sums, which cancel the 128 in the activations, a vector of scales, and the signed weights, four
 * columns to a vector. Then come the offsets. 16-bit sums have no room for 8-bit weights, so there each
 * segment is cut in two planes, the high and the low nibbles. */
INLINE size_t n_planes(struct block_format format)
{
    return DOT_WORDS || format.n_bits < 8 ? 1 : 2;
}

INLINE size_t n_parts(struct block_format format)
{
    return format.has_halves ? 2 : 1;
}

INLINE size_t segment_words(struct block_format format)
{
    return GROUP / 4 / n_parts(format);
}

INLINE size_t group_vectors(struct block_format format)
{
    return n_parts(format) * (n_planes(format) * (2 + segment_words(format)) + format.has_offset);
}

INLINE vbits signed_weights(struct block_format format, vbits codes, size_t plane)
{
    if (n_planes(format) == 1)
        return (vbits)((vbytes)codes - (uint8_t)(1 << (format.n_bits - 1)));
    return plane == 0 ? (vbits)((vbytes)(codes >> 4 & LOW_NIBBLES) - 8) : codes & LOW_NIBBLES;
}

/* codes[half][word] and floats[] = { scale, scale, offset, offset } each hold one value per row. */
INLINE void write_group(vbits (*slab)[PANEL_VECTORS], size_t v, struct block_format format,
                        const vbits *const codes[2], const vbits *floats)
{
    UNROLL
    for (size_t segment = 0; segment < n_parts(format) * n_planes(format); segment++) {
        size_t part = segment / n_planes(format), plane = segment % n_planes(format);
        vint bias = { 0 };
        UNROLL
        for (size_t i = 0; i < segment_words(format); i++) {
            vbits weights = signed_weights(format, codes[part + i / 4][i % 4], plane);
            bias = vec_dot(bias, (vbits){ 0 } + SIGN_BITS, weights);
            slab[2 + i][v] = weights;
        }
        slab[0][v] = DOT_WORDS ? (vbits)vec_splat(FLOAT_BASE) - (vbits)bias : (vbits)(0 - (vshort)bias);
        slab[1][v] = plane + 1 < n_planes(format) ? (vbits)((vfloat)floats[part] * 16) : floats[part];
        slab += 2 + segment_words(format);
    }
    if (format.has_offset) {
        float centre = (float)((1 << (format.n_bits - 1)) - format.zero);
        slab[0][v] = (vbits)vec_fma((vfloat)floats[0], vec_splat(centre), (vfloat)floats[2]);
        if (format.has_halves) /* such a format is centred already */
            slab[1][v] = (vbits)((vfloat)floats[3] - (vfloat)floats[2]);
    }
}

/* The first four words of a lane, for one transposition to sort out. */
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

/* Unpacks one chunk of VEC_FLOATS rows into vector v of the slab. */
INLINE void unpack_chunk(vbits (*slab)[PANEL_VECTORS], size_t v, struct block_format format,
                         const uint8_t *const rows[VEC_FLOATS], size_t offset, size_t n_groups)
{
    vbits steps[8 / VEC_LANES][3][VEC_FLOATS]; /* the codes of each half, and the floats */
    for (size_t r = 0; r < VEC_FLOATS; r++) {
        struct chunk_scales scales = chunk_scales(format, rows[r] + offset);
        UNROLL
        for (size_t i = 0; i < chunk_groups(format) / VEC_LANES; i++) {
            struct step step = unpack_step(format, rows[r] + offset, &scales, i * VEC_LANES, n_groups);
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
        write_group(slab + g * group_vectors(format), v, format, codes, &step[2][word]);
    }
}

/* Rows past the end of the job repeat its last one. */
INLINE const uint8_t *panel_row(const struct matmul_job *job, size_t row)
{
    return job->w->data + min_size(row, job->row_end - 1) * job->w->row_bytes;
}

INLINE void unpack_block_slab(struct panel *panel, struct block_format format, const struct matmul_job *job,
                              size_t row, size_t col, size_t n_groups)
{
    size_t offset = quant_row_bytes(job->w->type, col);
    for (size_t v = 0; v < PANEL_VECTORS; v++) {
        const uint8_t *rows[VEC_FLOATS];
        for (size_t r = 0; r < VEC_FLOATS; r++) {
            rows[r] = panel_row(job, row + v * VEC_FLOATS + r) + offset;
            if (format.type == QUANT_GROUPS) {
                quant_unpack(job->w->type, rows[r], panel->groups[r], n_groups * GROUP);
                rows[r] = (const uint8_t *)panel->groups[r];
            }
        }
        for (size_t g = 0; g < n_groups; g += chunk_groups(format))
            unpack_chunk(panel->slab + g * group_vectors(format), v, format, rows,
                         g / format.block_groups * format.block_bytes,
                         min_size(n_groups - g, chunk_groups(format)));
    }
}

INLINE void unpack_float_slab(struct panel *panel, const struct matmul_job *job, size_t row, size_t col,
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
                panel->slab[i + c][v] = square[c];
        }
    }
}

/* Every element of a tile of n_tokens by PANEL_VECTORS. */
#define FOR_TILE(t, v)                                                                                       \
    UNROLL                                                                                                   \
    for (size_t t = 0; t < n_tokens; t++)                                                                    \
        UNROLL                                                                                               \
    for (size_t v = 0; v < PANEL_VECTORS; v++)

INLINE void add_group(vfloat totals[][PANEL_VECTORS], struct block_format format,
                      vbits (*slab)[PANEL_VECTORS], const uint8_t *input, size_t stride, size_t n_tokens)
{
    const struct panel_input *x[TILE_TOKENS];
    UNROLL
    for (size_t t = 0; t < n_tokens; t++)
        x[t] = (const void *)(input + t * stride);
    UNROLL
    for (size_t segment = 0; segment < n_parts(format) * n_planes(format); segment++) {
        size_t first_word = segment / n_planes(format) * segment_words(format);
        vint sums[TILE_TOKENS][PANEL_VECTORS];
        FOR_TILE (t, v)
            sums[t][v] = (vint)slab[0][v];
        UNROLL
        for (size_t i = 0; i < segment_words(format); i++)
            FOR_TILE (t, v)
                sums[t][v] = vec_dot(sums[t][v], (vbits){ 0 } + x[t]->q[first_word + i], slab[2 + i][v]);
        FOR_TILE (t, v) {
            vfloat scale = vec_splat(x[t]->scale);
            vfloat product = DOT_WORDS ? vec_fma((vfloat)sums[t][v], scale, vec_splat(x[t]->minus_base))
                                       : vec_to_float(vec_dot_widen(sums[t][v])) * scale;
            totals[t][v] = vec_fma(product, (vfloat)slab[1][v], totals[t][v]);
        }
        slab += 2 + segment_words(format);
    }
    if (format.has_offset)
        FOR_TILE (t, v)
            totals[t][v] = vec_fma(vec_splat(x[t]->sum), (vfloat)slab[0][v], totals[t][v]);
    if (format.has_offset && format.has_halves)
        FOR_TILE (t, v)
            totals[t][v] = vec_fma(vec_splat(x[t]->second_half_sum), (vfloat)slab[1][v], totals[t][v]);
}

/* Float matrices go through the loops below with this format, and a column in place of a group. */
#define FLOAT_FORMAT ((struct block_format){ .type = QUANT_F32 })

INLINE void add_tile(struct panel *panel, struct block_format format, const struct matmul_job *job,
                     size_t col, size_t n_cols, size_t token, size_t n_tokens)
{
    const uint8_t *input = job->input + token * job->input_stride;
    size_t stride = job->input_stride;
    vfloat totals[TILE_TOKENS][PANEL_VECTORS];
    FOR_TILE (t, v)
        totals[t][v] = panel->totals[token + t][v];
    if (format.type == QUANT_F32) {
        for (size_t c = 0; c < n_cols; c++) {
            FOR_TILE (t, v) {
                const float *x = (const void *)(input + t * stride);
                totals[t][v] = vec_fma(vec_splat(x[col + c]), (vfloat)panel->slab[c][v], totals[t][v]);
            }
        }
    } else {
        for (size_t g = 0; g < n_cols / GROUP; g++)
            add_group(totals, format, panel->slab + g * group_vectors(format),
                      input + (col / GROUP + g) * sizeof(struct panel_input), stride, n_tokens);
    }
    FOR_TILE (t, v)
        panel->totals[token + t][v] = totals[t][v];
}

static void store_panel(const struct panel *panel, const struct matmul_job *job, size_t row)
{
    for (size_t t = 0; t < job->n_tokens; t++) {
        for (size_t v = 0; v < PANEL_VECTORS && row + v * VEC_FLOATS < job->row_end; v++) {
            size_t first = row + v * VEC_FLOATS, n = job->row_end - first;
            float *out = &job->out[t * job->out_stride + first - job->row_begin];
            vfloat total = panel->totals[t][v];
            vec_store_some(out, job->accumulate ? vec_load_some(QUANT_F32, out, n) + total : total, n);
        }
    }
}

INLINE void run_panel(struct block_format format, const struct matmul_job *job, size_t row)
{
    struct panel *panel = job->scratch;
    size_t slab_cols = format.type == QUANT_F32 ? SLAB_FLOAT_COLS : SLAB_GROUPS * GROUP;
    /* The next panel's weights arrive from memory a few lines per tile. */
    size_t panel_bytes = PANEL_ROWS * job->w->row_bytes, ahead = panel_bytes;
    size_t n_tiles = div_up(job->w->n_cols, slab_cols) * max_size(job->n_tokens / TILE_TOKENS, 1);
    size_t n_lines = div_up(panel_bytes, 64 * n_tiles);

    memset(panel->totals, 0, job->n_tokens * sizeof panel->totals[0]);
    for (size_t col = 0; col < job->w->n_cols; col += slab_cols) {
        size_t n_cols = min_size(job->w->n_cols - col, slab_cols), token = 0;
        if (format.type == QUANT_F32)
            unpack_float_slab(panel, job, row, col, n_cols);
        else
            unpack_block_slab(panel, format, job, row, col, n_cols / GROUP);
        for (; token + TILE_TOKENS <= job->n_tokens; token += TILE_TOKENS) {
            for (size_t i = 0; i < n_lines; i++, ahead += 64)
                prefetch_far(panel_row(job, row), ahead);
            add_tile(panel, format, job, col, n_cols, token, TILE_TOKENS);
        }
        for (; token < job->n_tokens; token++)
            add_tile(panel, format, job, col, n_cols, token, 1);
    }
    store_panel(panel, job, row);
}

static void matmul_panels(const struct matmul_job *job)
{
    for (size_t row = job->row_begin; row < job->row_end; row += PANEL_ROWS) {
        if (matmul_takes_floats(job->w->type)) {
            run_panel(FLOAT_FORMAT, job, row);
        } else {
#define RUN_PANEL(format) run_panel(format, job, row)
            SWITCH_BLOCK_FORMAT(job->w->type, RUN_PANEL)
#undef RUN_PANEL
        }
    }
}

#endif
