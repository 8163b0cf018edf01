/* Matrix products for many tokens: a panel of rows is unpacked slab by slab, and every token runs over each
 * slab, in tiles of TILE_TOKENS by PANEL_VECTORS that stay in registers. */
#ifndef SLM_KERNELS_LOOPS_PANELS_H
#define SLM_KERNELS_LOOPS_PANELS_H

#include "kernels/loops/slab.h"

/* Float matrices go through the loops below with this format. */
#define FLOAT_FORMAT ((struct block_format){ .type = QUANT_F32 })

#define FOR_TILE(t, v)                                                                                       \
    UNROLL                                                                                                   \
    for (size_t t = 0; (t) < n_tokens; (t)++)                                                                \
        UNROLL                                                                                               \
    for (size_t v = 0; (v) < PANEL_VECTORS; (v)++)

struct panel_input {
    uint32_t q[GROUP / 4];   /* bytes, with 128 added to make them unsigned */
    float scale, minus_base; /* the latter is -FLOAT_BASE * scale */
    float sums[2];           /* of the scaled values: all of them, and the second half */
};
_Static_assert(sizeof(struct panel_input) == 3 * GROUP / 2, "matmul_input_bytes counts on this");

struct panel {
    vfloat totals[MATMUL_PANELS_MAX_TOKENS][PANEL_VECTORS];
    struct slab slab;
};
_Static_assert(sizeof(struct panel) <= 160 * KIB, "matmul_scratch_bytes counts on this");

/* The next panel's weights, fetched a little at a time while this one is multiplied. */
struct lookahead {
    const uint8_t *at;
    size_t step_bytes;
};

static void quantize_for_panels(void *dst, const float *x, size_t n)
{
    for (struct panel_input *input = dst; n > 0; input++, x += GROUP, n -= GROUP) {
        vint rounded[GROUP / VEC_FLOATS], sums[2] = { 0 };
        float scale = float_from_bits(float_to_bits(round_group(rounded, x)) & ~3u);
        UNROLL
        for (size_t i = 0; i < GROUP; i += VEC_FLOATS) {
            vec_store_int8((char *)input->q + i, rounded[i / VEC_FLOATS] ^ -128);
            sums[i / 16] += rounded[i / VEC_FLOATS];
        }
        input->scale = scale;
        input->minus_base = -FLOAT_BASE * scale;
        input->sums[0] = vec_sum(vec_to_float(sums[0] + sums[1])) * scale;
        input->sums[1] = vec_sum(vec_to_float(sums[1])) * scale;
    }
}

INLINE void look_ahead(struct lookahead *next)
{
    prefetch_far(next->at, 0);
    prefetch_far(next->at, next->step_bytes);
    next->at += 2 * next->step_bytes;
}

INLINE struct line load_line(const struct line *at)
{
    struct line line;
    UNROLL
    for (size_t v = 0; v < PANEL_VECTORS; v++)
        line.v[v] = vec_pin(at->v[v]);
    return line;
}

/* Adds a line of floats times one float of each token. */
INLINE void add_line(vfloat totals[][PANEL_VECTORS], const struct line *line, const uint8_t *input,
                     size_t stride, size_t n_tokens)
{
    struct line w = load_line(line);
    FOR_TILE (t, v)
        totals[t][v] = vec_fma(vec_splat(*(const float *)(input + t * stride)), (vfloat)w.v[v], totals[t][v]);
}

INLINE void add_segment(vfloat totals[][PANEL_VECTORS], const struct line *lines, size_t first_word,
                        size_t n_words, const uint8_t *input, size_t stride, size_t n_tokens)
{
    vint sums[TILE_TOKENS][PANEL_VECTORS];
    struct line starts = load_line(&lines[0]);
    FOR_TILE (t, v)
        sums[t][v] = (vint)starts.v[v];
    UNROLL
    for (size_t i = 0; i < n_words; i++) {
        struct line w = load_line(&lines[2 + i]);
        FOR_TILE (t, v) {
            const struct panel_input *x = (const void *)(input + t * stride);
            sums[t][v] = vec_dot(sums[t][v], (vbits){ 0 } + x->q[first_word + i], w.v[v]);
        }
    }
    struct line scales = load_line(&lines[1]);
    FOR_TILE (t, v) {
        const struct panel_input *x = (const void *)(input + t * stride);
        vfloat scale = vec_splat(x->scale);
        vfloat product = DOT_WORDS ? vec_fma((vfloat)sums[t][v], scale, vec_splat(x->minus_base))
                                   : vec_to_float(vec_dot_widen(sums[t][v])) * scale;
        totals[t][v] = vec_fma(product, (vfloat)scales.v[v], totals[t][v]);
    }
}

INLINE void add_groups(vfloat totals[][PANEL_VECTORS], struct block_format format, const struct slab *slab,
                       size_t n_groups, const uint8_t *input, size_t stride, size_t n_tokens,
                       struct lookahead *next)
{
    const struct line *lines = slab->lines;
    size_t n_words = segment_words(format);
    for (size_t g = 0; g < n_groups; g++) {
        look_ahead(next);
        /* One segment at a time: two would not fit the registers. */
#pragma GCC unroll 1
        for (size_t s = 0; s < n_parts(format) * n_planes(format); s++, lines += 2 + n_words)
            add_segment(totals, lines, s / n_planes(format) * n_words, n_words,
                        input + g * sizeof(struct panel_input), stride, n_tokens);
    }
    for (size_t part = 0; format.has_offset && part < n_parts(format); part++)
        for (size_t g = 0; g < n_groups; g++)
            add_line(totals, &slab->offsets[part][g],
                     (const uint8_t *)&((const struct panel_input *)input)[g].sums[part], stride, n_tokens);
}

INLINE void add_tile(struct panel *panel, struct block_format format, const uint8_t *input, size_t stride,
                     size_t n_cols, size_t token, size_t n_tokens, struct lookahead *next)
{
    vfloat totals[TILE_TOKENS][PANEL_VECTORS];
    input += token * stride;
    FOR_TILE (t, v)
        totals[t][v] = panel->totals[token + t][v];
    if (format.type == QUANT_F32) {
        for (size_t c = 0; c < n_cols; c++) {
            if (c % GROUP == 0)
                look_ahead(next);
            add_line(totals, &panel->slab.lines[c], input + c * sizeof(float), stride, n_tokens);
        }
    } else {
        add_groups(totals, format, &panel->slab, n_cols / GROUP, input, stride, n_tokens, next);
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
    bool floats = format.type == QUANT_F32;
    size_t slab_cols = floats ? SLAB_FLOAT_COLS : SLAB_GROUPS * GROUP,
           panel_bytes = PANEL_ROWS * job->w->row_bytes;
    size_t n_looks =
        div_up(job->w->n_cols, GROUP) * (job->n_tokens / TILE_TOKENS + job->n_tokens % TILE_TOKENS);
    struct lookahead next = { panel_row(job, row) + panel_bytes,
                              min_size(div_up(panel_bytes, 2 * n_looks), 64) };

    memset(panel->totals, 0, job->n_tokens * sizeof panel->totals[0]);
    for (size_t col = 0; col < job->w->n_cols; col += slab_cols) {
        size_t n_cols = min_size(job->w->n_cols - col, slab_cols), token = 0;
        const uint8_t *input =
            job->input + (floats ? col * sizeof(float) : col / GROUP * sizeof(struct panel_input));
        if (floats)
            unpack_float_slab(&panel->slab, job, row, col, n_cols);
        else
            unpack_block_slab(&panel->slab, format, job, row, col, n_cols / GROUP);
        for (; token + TILE_TOKENS <= job->n_tokens; token += TILE_TOKENS)
            add_tile(panel, format, input, job->input_stride, n_cols, token, TILE_TOKENS, &next);
        for (; token < job->n_tokens; token++)
            add_tile(panel, format, input, job->input_stride, n_cols, token, 1, &next);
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
