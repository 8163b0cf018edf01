/* Matrix products for many tokens. Every token runs over each slab, in tiles that stay in registers. */
#ifndef SLM_KERNELS_LOOPS_PANELS_H
#define SLM_KERNELS_LOOPS_PANELS_H

#include "kernels/loops/slab.h"
#include "kernels/loops/winograd.h"

#define TILE_KEEPS_TOTALS                                                                                    \
    (VEC_REGISTERS > 16 && sizeof(dot_sums) == VEC_BYTES) /* in registers, beside its sums */
#ifdef OWN_TILE
/* The totals wait for the offsets, as gcc drops no store that comes before assembly with a load. */
#define TILE_STORES_ONCE true
#else
#define TILE_STORES_ONCE false
#endif
/* With few registers, all of a slab's integer sums come first, and then all of their scales. */
#define TILE_SCALES_LATER (VEC_REGISTERS == 16)

#ifndef OWN_TILE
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
#pragma GCC unroll 8
    for (size_t i = 0; i < n_lines; i++) {
        struct line w = load_line(&lines[i]);
        FOR_TILE (t, v)
            sums[t][v] = vec_accumulate(sums[t][v], vec_splat(x[t * stride / sizeof *x + i]), (vfloat)w.v[v]);
    }
}

INLINE void sum_segment(dot_sums out[TILE_TOKENS][TILE_VECTORS], struct block_format format,
                        const struct strip *strip, size_t index, const struct input_chunk *x, size_t n_tokens)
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
    FOR_TILE (t, v)
        out[t][v] = sums[t][v];
}

INLINE void scale_segment(vfloat *totals, struct block_format format, const struct strip *strip, size_t index,
                          const struct input_chunk *x, size_t n_tokens,
                          dot_sums sums[TILE_TOKENS][TILE_VECTORS])
{
    struct line scales = load_line(&strip->scales[index]);
    FOR_TILE (t, v)
        totals[t * TILE_VECTORS + v] =
            segment_add(totals[t * TILE_VECTORS + v], format, &x[t], index, sums[t][v], (vfloat)scales.v[v]);
}

INLINE void add_segment(vfloat *totals, struct block_format format, const struct strip *strip, size_t index,
                        const struct input_chunk *x, size_t n_tokens)
{
    dot_sums sums[TILE_TOKENS][TILE_VECTORS];
    sum_segment(sums, format, strip, index, x, n_tokens);
    scale_segment(totals, format, strip, index, x, n_tokens, sums);
}
#endif

/* Or the compiler tries to keep in registers what it has stored, and spills. */
INLINE void forget_memory(void)
{
    if (!TILE_KEEPS_TOTALS)
        __asm__ volatile("" ::: "memory");
}

INLINE void add_tile(struct panel *restrict panel, struct block_format format, size_t strip, size_t token,
                     size_t n_tokens, const struct input_chunk *restrict x, size_t n_segments)
{
    const struct strip *weights = &panel->slab[strip];
    vfloat registers[TILE_TOKENS * TILE_VECTORS];
    vfloat *sums = TILE_KEEPS_TOTALS || TILE_SCALES_LATER ? registers : panel->sums;
    if (format.block_groups == CHUNK_GROUPS)
        n_segments = CHUNK_GROUPS * group_segments(format);
#if TILE_SCALES_LATER
#pragma GCC unroll 1
    for (size_t i = 0; i < n_segments; i++) {
        prefetch_tokens(format, x, strip * n_segments + i);
        sum_segment(panel->segment_sums[i], format, weights, i, x, n_tokens);
    }
    forget_memory();
#endif
    FOR_TILE (t, v)
        sums[t * TILE_VECTORS + v] = has_factor(format) ? (vfloat){ 0 } : panel->totals[token + t][strip][v];
#pragma GCC unroll 1
    for (size_t i = 0; i < n_segments; i++) {
        size_t index = nth_segment(format, i);
#if TILE_SCALES_LATER
        scale_segment(sums, format, weights, index, x, n_tokens, panel->segment_sums[index]);
#else
        forget_memory();
        prefetch_tokens(format, x, strip * n_segments + i);
        add_segment(sums, format, weights, index, x, n_tokens);
#endif
    }
    FOR_TILE (t, v) {
        vfloat *total = &panel->totals[token + t][strip][v], sum = sums[t * TILE_VECTORS + v];
        if (!format.has_offset || !TILE_STORES_ONCE)
            *total = has_factor(format) ? vec_fma(sum, (vfloat)weights->factors.v[v], *total) : sum;
    }
    if (!format.has_offset)
        return;
    vfloat offsets[TILE_TOKENS][TILE_VECTORS];
    forget_memory();
    sum_lines(offsets, weights->offsets, n_segments, segment_sum(format, x, 0), sizeof *x, n_tokens);
    FOR_TILE (t, v) {
        vfloat *total = &panel->totals[token + t][strip][v];
        *total = (TILE_STORES_ONCE ? sums[t * TILE_VECTORS + v] : *total) + offsets[t][v];
    }
}

/* Another core has usually read the output last. */
static void prefetch_outputs(const struct matmul_job *job, size_t row, size_t token, size_t n_tokens)
{
    for (size_t t = token; t < token + n_tokens; t++) {
        const float *out = &job->out[t * job->out_stride + row - job->row_begin];
        UNROLL
        for (size_t i = 0; i < MATMUL_ROW_UNIT; i += 64 / sizeof *out)
            prefetch_to_write(out + i);
    }
}

static void store_tokens(const struct panel *panel, const struct matmul_job *job, size_t row, size_t token,
                         size_t n_tokens)
{
    size_t n_rows = min_size(job->row_end - row, MATMUL_ROW_UNIT);
    bool accumulate = job->accumulate;
    for (size_t t = token; t < token + n_tokens; t++) {
        float *out = &job->out[t * job->out_stride + row - job->row_begin];
        const float *totals = (const float *)panel->totals[t];
        if (n_rows == MATMUL_ROW_UNIT) {
            UNROLL
            for (size_t i = 0; i < MATMUL_ROW_UNIT; i += VEC_FLOATS)
                vec_store(out + i,
                          accumulate ? vec_load(totals + i) + vec_load(out + i) : vec_load(totals + i));
            continue;
        }
        for (size_t i = 0; i < n_rows; i += VEC_FLOATS) {
            vfloat total = vec_load(totals + i);
            if (accumulate)
                total += vec_load_some(QUANT_F32, out + i, n_rows - i);
            vec_store_some(out + i, total, n_rows - i);
        }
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
        bool is_last = col + n_cols == job->w->n_cols;
        if (is_last)
            store_tokens(panel, job, row, 0, token);
        for (size_t n; token < job->n_tokens; token += n) {
            n = token + TILE_TOKENS <= job->n_tokens ? TILE_TOKENS : min_size(job->n_tokens - token, 2);
            if (is_last)
                prefetch_outputs(job, row, token, n);
            if (n == TILE_TOKENS) // NOLINTNEXTLINE(bugprone-branch-clone): some levels' tiles have 2 tokens
                add_tokens(panel, format, job, n_strips, col, n_cols, token, TILE_TOKENS, &next);
            else if (n == 2)
                add_tokens(panel, format, job, n_strips, col, n_cols, token, 2, &next);
            else
                add_tokens(panel, format, job, n_strips, col, n_cols, token, 1, &next);
            if (is_last)
                store_tokens(panel, job, row, token, n);
        }
    }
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
