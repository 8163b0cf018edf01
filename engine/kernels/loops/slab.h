/* The weights as the products for many tokens take them. A panel of rows is unpacked one chunk of columns at
 * a time, into a slab that stays in the first-level cache. */
#ifndef SLM_KERNELS_LOOPS_SLAB_H
#define SLM_KERNELS_LOOPS_SLAB_H

#include "kernels/loops/segments.h"

#define STRIP_ROWS (TILE_VECTORS * VEC_FLOATS)
#define PANEL_STRIPS (MATMUL_ROW_UNIT / STRIP_ROWS)
#define STRIP_WORDS (MATMUL_CHUNK_COLS / 4)
_Static_assert(MATMUL_ROW_UNIT % STRIP_ROWS == 0, "a panel is whole strips");

#define FOR_TILE(t, v)                                                                                       \
    UNROLL                                                                                                   \
    for (size_t t = 0; (t) < n_tokens; (t)++)                                                                \
        UNROLL                                                                                               \
    for (size_t v = 0; (v) < TILE_VECTORS; (v)++)

/* One word for each row of a strip. */
struct line {
    vbits v[TILE_VECTORS];
};

/* The part of a slab that one tile's rows take. */
struct strip {
    struct line words[STRIP_WORDS];
    struct line scales[2 * CHUNK_GROUPS], offsets[2 * CHUNK_GROUPS]; /* by segment */
    struct line factors;
#ifdef OWN_TILE
    struct line minus_bases[2 * CHUNK_GROUPS]; /* -FLOAT_BASE * scales */
#endif
};

struct panel {
    struct strip slab[PANEL_STRIPS];
    vfloat totals[MATMUL_MAX_TOKENS][PANEL_STRIPS][TILE_VECTORS];
    vfloat sums[TILE_TOKENS * TILE_VECTORS]; /* of the current tile, unless it keeps them */
    dot_sums segment_sums[2 * CHUNK_GROUPS][TILE_TOKENS][TILE_VECTORS];
    uint8_t stage[VEC_FLOATS][CHUNK_GROUPS * (2 + GROUP)];
};
_Static_assert(sizeof(struct panel) <= MATMUL_PANEL_BYTES, "callers provide no more");

/* The next panel's weights, fetched a little at a time while this one is multiplied. */
struct lookahead {
    const uint8_t *at;
    size_t step_bytes;
};

INLINE void look_ahead(struct lookahead *next)
{
    for (size_t line = 0; line < next->step_bytes; line += 64)
        prefetch_far(next->at, line);
    next->at += next->step_bytes;
}

/* A part of the next tile's activations, which for long rows are no longer in the second-level cache. */
INLINE void prefetch_tokens(struct block_format format, const struct input_chunk *x, size_t part)
{
    size_t n_lines =
        div_up(TILE_TOKENS * sizeof *x / 64, PANEL_STRIPS * CHUNK_GROUPS * group_segments(format));
    UNROLL
    for (size_t line = 0; line < n_lines; line++)
        prefetch_near(&x[TILE_TOKENS], (part * n_lines + line) * 64);
}

INLINE const struct input_chunk *job_chunks(const struct matmul_job *job, size_t col)
{
    return (const void *)(job->input + col / MATMUL_CHUNK_COLS * job->input_stride);
}

#ifdef OWN_TILE
#include OWN_TILE
#endif

INLINE void store_piece(struct strip *strip, size_t v, struct block_format format, struct piece piece,
                        size_t first_group)
{
    size_t group = first_group + piece.group, segment = segment_of(format, group, piece.half);
#ifdef OWN_TILE
    arrange_piece(&piece, format, &strip->minus_bases[segment].v[v]);
#endif
    UNROLL
    for (size_t i = 0; i < 4; i++)
        strip->words[8 * group + 4 * piece.half + i].v[v] = piece.codes[i];
    if (!format.has_halves && piece.half == 0)
        return;
    strip->scales[segment].v[v] = (vbits)piece.scale;
    if (format.has_offset)
        strip->offsets[segment].v[v] = (vbits)piece.offset;
}

INLINE void unpack_blocks(struct strip *strip, size_t v, struct block_format format, struct band band,
                          size_t n_groups)
{
    for (size_t group = 0; group < n_groups; group += format.block_groups) {
        struct block block = { 0 };
        UNROLL
        for (size_t i = 0; i < 2 * format.block_groups; i++)
            store_piece(strip, v, format, read_piece(&block, format, &band, i), group);
        if (has_factor(format))
            strip->factors.v[v] = (vbits)block_factor(&block);
        band_advance(&band, format.block_bytes);
    }
}

static void unpack_floats(struct strip *strip, size_t v, const struct matmul_job *job, size_t row, size_t col,
                          size_t n_cols)
{
    enum quant_type type = job->w->type;
    size_t value_bytes = type == QUANT_F32 ? 4 : 2;
    float rows[VEC_FLOATS][STRIP_WORDS];
    for (size_t r = 0; r < VEC_FLOATS; r++) {
        const uint8_t *values = job_row(job, row + r) + col * value_bytes;
        for (size_t i = 0; i < n_cols; i += VEC_FLOATS)
            vec_store(&rows[r][i], vec_load_some(type, values + i * value_bytes, n_cols - i));
    }
    struct band band = band_of(rows, sizeof rows[0]);
    for (size_t i = 0; i < n_cols; i += 4) {
        vbits words[4];
        load_words(words, &band, i * sizeof(float));
        UNROLL
        for (size_t j = 0; j < 4; j++)
            strip->words[i + j].v[v] = words[j];
    }
}

INLINE void unpack_slab(struct panel *panel, struct block_format format, const struct matmul_job *job,
                        size_t row, size_t n_strips, size_t col, size_t n_cols)
{
    for (size_t i = 0; i < n_strips * TILE_VECTORS; i++, row += VEC_FLOATS) {
        struct strip *strip = &panel->slab[i / TILE_VECTORS];
        if (format.type == QUANT_F32)
            unpack_floats(strip, i % TILE_VECTORS, job, row, col, n_cols);
        else
            unpack_blocks(strip, i % TILE_VECTORS, format,
                          band_at(format, panel->stage, job, row, 1, col, n_cols), n_cols / GROUP);
    }
}

#endif
