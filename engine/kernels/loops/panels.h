/* Matrix products for many tokens. Every token runs over each slab, in tiles that stay in registers. */
#ifndef SLM_KERNELS_LOOPS_PANELS_H
#define SLM_KERNELS_LOOPS_PANELS_H

#include "kernels/loops/slab.h"
#include "kernels/loops/winograd.h"

#define TILE_KEEPS_TOTALS                                                                                    \
    (VEC_REGISTERS > 16 && sizeof(dot_sums) == VEC_BYTES) /* in registers, beside its sums */

INLINE struct line load_line(const struct line *at)
{
    struct line line;
    UNROLL
    for (size_t v = 0; v < TILE_VECTORS; v++)
        line.v[v] = vec_pin(at->v[v]);
    return line;
}

/* The sums of n_lines of floats, each times the next float of each token. */
INLINE void sum_lines(vfloat sums[TILE_TOKENS][TILE_VECTORS], const struct line *lines, size_t n_lines,
                      const float *x, size_t stride, size_t n_tokens)
{
    FOR_TILE (t, v)
        sums[t][v] = (vfloat){ 0 };
#pragma GCC unroll 2
    for (size_t i = 0; i < n_lines; i++) {
        struct line w = load_line(&lines[i]);
        FOR_TILE (t, v)
            sums[t][v] = vec_accumulate(sums[t][v], vec_splat(x[t * stride / sizeof *x + i]), (vfloat)w.v[v]);
    }
}

#ifndef OWN_TILE
INLINE void add_segment(vfloat *totals, struct block_format format, const struct strip *strip, size_t index,
                        const struct input_chunk *x, size_t n_tokens)
{
    size_t n_words = GROUP / 4 / group_segments(format);
    dot_sums sums[TILE_TOKENS][TILE_VECTORS];
    FOR_TILE (t, v)
        sums[t][v] = segment_start(format, &x[t], index);
    UNROLL
    for (size_t i = 0; i < n_words; i++) {
        struct line w = load_line(&strip->words[index * n_words + i]);
        UNROLL
        for (size_t t = 0; t < n_tokens; t++)
            dot_add(sums[t], w.v, TILE_VECTORS, x[t].words + index * n_words, i, format.is_wide);
    }
    struct line scales = load_line(&strip->scales[index]);
    FOR_TILE (t, v)
        totals[t * TILE_VECTORS + v] =
            segment_add(totals[t * TILE_VECTORS + v], format, &x[t], index, sums[t][v], (vfloat)scales.v[v]);
}
#endif

INLINE void add_tile(struct panel *restrict panel, struct block_format format, size_t strip, size_t token,
                     size_t n_tokens, const struct input_chunk *restrict x, size_t n_segments)
{
    const struct strip *weights = &panel->slab[strip];
    vfloat registers[TILE_TOKENS * TILE_VECTORS], *sums = TILE_KEEPS_TOTALS ? registers : panel->sums;
    FOR_TILE (t, v)
        sums[t * TILE_VECTORS + v] = has_factor(format) ? (vfloat){ 0 } : panel->totals[token + t][strip][v];
#pragma GCC unroll 1
    for (size_t i = 0; i < n_segments; i++) {
        if (!TILE_KEEPS_TOTALS)
            __asm__ volatile("" ::: "memory"); /* or the compiler tries to keep them all the same */
        prefetch_tokens(format, x, strip * n_segments + i);
        add_segment(sums, format, weights, format.type == QUANT_Q6_K ? q6_k_half_group(i) : i, x, n_tokens);
    }
    vfloat offsets[TILE_TOKENS][TILE_VECTORS];
    if (format.has_offset)
        sum_lines(offsets, weights->offsets, n_segments, segment_sum(format, x, 0), sizeof *x, n_tokens);
    FOR_TILE (t, v) {
        vfloat *total = &panel->totals[token + t][strip][v], sum = sums[t * TILE_VECTORS + v];
        sum = has_factor(format) ? vec_fma(sum, (vfloat)weights->factors.v[v], *total) : sum;
        *total = format.has_offset ? sum + offsets[t][v] : sum;
    }
}

INLINE void add_tokens(struct panel *panel, struct block_format format, const struct matmul_job *job,
                       size_t n_strips, size_t col, size_t n_cols, size_t token, size_t n_tokens,
                       struct lookahead *next)
{
    for (size_t strip = 0; strip < n_strips; strip++) {
        look_ahead(next);
        if (format.type == QUANT_F32) {
            const float *x = (const float *)(job->input + token * job->input_stride) + col;
            vfloat sums[TILE_TOKENS][TILE_VECTORS];
            sum_lines(sums, panel->slab[strip].words, n_cols, x, job->input_stride, n_tokens);
            FOR_TILE (t, v)
                panel->totals[token + t][strip][v] += sums[t][v];
        } else {
            add_tile(panel, format, strip, token, n_tokens, job_chunks(job, col) + token,
                     n_cols / GROUP * group_segments(format));
        }
    }
}

static void store_panel(const struct panel *panel, const struct matmul_job *job, size_t row)
{
    size_t n_rows = min_size(job->row_end - row, MATMUL_ROW_UNIT);
    for (size_t t = 0; t < job->n_tokens; t++) {
        float *out = &job->out[t * job->out_stride + row - job->row_begin];
        UNROLL
        for (size_t line = 0; line < MATMUL_ROW_UNIT * sizeof *out; line += 64)
            prefetch_near(out, 6 * job->out_stride * sizeof *out +
                                   line); /* too far apart for the processor's own */
        for (size_t i = 0; i < n_rows; i += VEC_FLOATS) {
            vfloat total = vec_load((const float *)panel->totals[t] + i);
            if (job->accumulate)
                total += vec_load_some(QUANT_F32, out + i, n_rows - i);
            vec_store_some(out + i, total, n_rows - i);
        }
    }
}

INLINE void run_panel(struct block_format format, const struct matmul_job *job, size_t row)
{
    struct panel *panel = job->scratch;
    size_t slab_cols = format.type == QUANT_F32 ? STRIP_WORDS : MATMUL_CHUNK_COLS;
    size_t n_strips = min_size(div_up(job->row_end - row, STRIP_ROWS), PANEL_STRIPS);
    size_t n_tiles = div_up(job->w->n_cols, slab_cols) * n_strips *
                     (job->n_tokens / TILE_TOKENS + div_up(job->n_tokens % TILE_TOKENS, 2));
    size_t panel_bytes = MATMUL_ROW_UNIT * job->w->row_bytes;
    struct lookahead next = { job_row(job, row) + panel_bytes, div_up(panel_bytes, n_tiles) };

    memset(panel->totals, 0, job->n_tokens * sizeof panel->totals[0]);
    for (size_t col = 0; col < job->w->n_cols; col += slab_cols) {
        size_t n_cols = min_size(job->w->n_cols - col, slab_cols), token = 0;
        unpack_slab(panel, format, job, row, n_strips, col, n_cols);
#ifdef PREFERS_WINOGRAD
        if (format.is_wide && job->n_tokens >= WINOGRAD_MIN_TOKENS && PREFERS_WINOGRAD)
            token = add_winograd_tiles(job, n_strips, col, n_cols / GROUP, &next);
#endif
        for (; token + TILE_TOKENS <= job->n_tokens; token += TILE_TOKENS)
            add_tokens(panel, format, job, n_strips, col, n_cols, token, TILE_TOKENS, &next);
        for (; token + 2 <= job->n_tokens; token += 2)
            add_tokens(panel, format, job, n_strips, col, n_cols, token, 2, &next);
        if (token < job->n_tokens)
            add_tokens(panel, format, job, n_strips, col, n_cols, token, 1, &next);
    }
    store_panel(panel, job, row);
}

/* A function for each format, which the compiler gets through faster than one for all. */
#define DEFINE_PANEL(type, ...)                                                                              \
    static void panel_##type(const struct matmul_job *job, size_t row)                                       \
    {                                                                                                        \
        run_panel(BLOCK_FORMAT(type, __VA_ARGS__), job, row);                                                \
    }
#define LIST_PANEL(type, ...) [type] = panel_##type,
ALL_FORMATS(DEFINE_PANEL)
DEFINE_PANEL(QUANT_F32, .block_bytes = 4) /* for all float matrices, with a weight in each word */

static void matmul_panels(const struct matmul_job *job)
{
    static void (*const panels[QUANT_COUNT])(const struct matmul_job *, size_t) = { ALL_FORMATS(LIST_PANEL) };
    for (size_t row = job->row_begin; row < job->row_end; row += MATMUL_ROW_UNIT)
        (matmul_takes_floats(job->w->type) ? panel_QUANT_F32 : panels[job->w->type])(job, row);
}

#endif
