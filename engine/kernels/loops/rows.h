/* Products of a quantized matrix and a few tokens, straight from the file's layout: a segment is unpacked in
 * registers and used for each token. The arithmetic is that of the panels, bit for bit. */
#ifndef SLM_KERNELS_LOOPS_ROWS_H
#define SLM_KERNELS_LOOPS_ROWS_H

#include "kernels/loops/segments.h"

#define ROWS_MAX_TOKENS 4
/* One core reads memory fastest as several distant streams, so each word of a vector has its own range of
 * rows, and is prefetched this far ahead. */
#define AHEAD_BYTES 320
#define LINE_FLOATS 16

#define FOR_TOKENS(t)                                                                                        \
    UNROLL                                                                                                   \
    for (size_t t = 0; (t) < n_tokens; (t)++)

struct band_sums {
    dot_sums open[ROWS_MAX_TOKENS];   /* of the current segment, by token, or in a straight band by row */
    vfloat unscaled[ROWS_MAX_TOKENS]; /* of the current block, with has_factor */
    vfloat offsets[ROWS_MAX_TOKENS];  /* of the current chunk */
    vfloat totals[ROWS_MAX_TOKENS];
};

#ifdef OWN_ROW
#include OWN_ROW
#endif

/* For one token it takes fewer instructions to transpose the sums of a group than its codes. */
INLINE bool stays_straight(struct block_format format, size_t n_tokens)
{
    return n_tokens == 1 && !has_flags(format) && !format.has_halves;
}

INLINE void add_piece(struct band_sums *sums, struct block_format format, struct piece w,
                      const struct input_chunk *x, size_t first_group, size_t n_tokens)
{
    size_t group = first_group + w.group, segment = segment_of(format, group, w.half);
    size_t word = 8 * group + 4 * w.half;
    bool begins = format.has_halves || w.half == 0, ends = format.has_halves || w.half == 1;
    dot_sums *open = sums->open;
    if (stays_straight(format, n_tokens)) {
#ifndef OWN_ROW
        UNROLL
        for (size_t i = 0; begins && i < 4; i++)
            open[i] = dot_start(0, format.is_wide);
        dot_add_lanes(open, w.codes, x->words + word, format.is_wide);
        if (ends)
            open[0] = dot_merge(segment_start(format, x, segment), open, format.is_wide);
#endif
    } else {
        if (begins)
            FOR_TOKENS (t)
                open[t] = segment_start(format, &x[t], segment);
        UNROLL
        for (size_t i = 0; i < 4; i++)
            FOR_TOKENS (t)
                dot_add(&open[t], &w.codes[i], 1, x[t].words + word, i, format.is_wide);
    }
    if (!ends)
        return;
    FOR_TOKENS (t) {
        vfloat *total = has_factor(format) ? &sums->unscaled[t] : &sums->totals[t];
        /* Pinned, or the compiler puts all of these off to the block's end and spills their inputs. */
        *total = (vfloat)vec_pin((vbits)segment_add(*total, format, &x[t], segment, open[t], w.scale));
        if (format.has_offset)
            sums->offsets[t] =
                vec_fma(vec_splat(*segment_sum(format, &x[t], segment)), w.offset, sums->offsets[t]);
    }
}

/* Piece i's share of the lines ahead of its block. Blocks of half a line or less take turns at the rows. */
INLINE void prefetch_piece(struct block_format format, const struct band *band, size_t group, size_t i)
{
    size_t n_lanes = VEC_FLOATS / 4, n_lines = div_up(format.block_bytes, 64);
    if (format.block_bytes <= 32) {
        UNROLL
        for (size_t j = 0; j < n_lanes; j++)
            prefetch_near((group % 2 ? band->rows[2 + i] : band->rows[i]) + j * band->lane_stride,
                          AHEAD_BYTES);
        return;
    }
    size_t n = 4 * n_lanes * n_lines, n_pieces = 2 * format.block_groups;
    UNROLL
    for (size_t j = i * n / n_pieces; j < (i + 1) * n / n_pieces; j++)
        prefetch_near(band->rows[j % 4] + j / 4 % n_lanes * band->lane_stride,
                      AHEAD_BYTES + j / VEC_FLOATS * 64);
}

INLINE void add_block(struct band_sums *sums, struct block_format format, struct band *band,
                      const struct input_chunk *x, size_t group, size_t n_tokens)
{
    struct block block = { 0 };
    UNROLL
    for (size_t i = 0; i < 2 * format.block_groups; i++) {
        prefetch_piece(format, band, group, i);
        add_piece(sums, format, read_piece(&block, format, band, i), x, group, n_tokens);
    }
    band_advance(band, format.block_bytes);
    if (!has_factor(format))
        return;
    FOR_TOKENS (t) {
        sums->totals[t] = vec_fma(sums->unscaled[t], block_factor(&block), sums->totals[t]);
        sums->unscaled[t] = (vfloat){ 0 };
    }
}

INLINE void store_band(const struct matmul_job *job, size_t token, size_t row, size_t row_step, vfloat totals)
{
    float *out = &job->out[token * job->out_stride + row - job->row_begin], values[VEC_FLOATS];
    vec_store(values, totals);
    size_t n_rows = row_step == 1 ? min_size(job->row_end - row, VEC_FLOATS) : VEC_FLOATS;
    for (size_t r = 0; r < n_rows; r++, out += row_step)
        *out = job->accumulate ? *out + values[r] : values[r];
}

INLINE void add_chunk(struct band_sums *sums, struct block_format format, struct band *band,
                      const struct input_chunk *x, size_t n_groups, size_t n_tokens)
{
#ifdef OWN_ROW
    if (n_tokens == 1) {
        sums->totals[0] = add_for_one(sums->totals[0], format, band, x, n_groups);
        return;
    }
#endif
    bool is_short = format.block_bytes <= 32 || VEC_BYTES == 16; /* the code for a block */
    if (format.block_groups > 1 || (n_tokens == 1 && is_short && n_groups == CHUNK_GROUPS)) {
        UNROLL
        for (size_t g = 0; g < CHUNK_GROUPS; g += format.block_groups)
            add_block(sums, format, band, x, g, n_tokens);
    } else {
        for (size_t g = 0; g < n_groups; g++)
            add_block(sums, format, band, x, g, n_tokens);
    }
    if (!format.has_offset)
        return;
    FOR_TOKENS (t) {
        sums->totals[t] += sums->offsets[t];
        sums->offsets[t] = (vfloat){ 0 };
    }
}

INLINE void run_band(struct block_format format, const struct matmul_job *job, size_t row, size_t row_step,
                     size_t n_tokens)
{
    size_t n_groups = job->w->n_cols / GROUP;
    struct band band = band_at(format, job->scratch, job, row, row_step, 0, job->w->n_cols);
    band.is_straight = stays_straight(format, n_tokens);
    struct band_sums sums; /* not zeroed whole, which takes as long as a tenth of a short band */
    FOR_TOKENS (t)
        sums.unscaled[t] = sums.offsets[t] = sums.totals[t] = (vfloat){ 0 };
    const uint8_t *input = job->input;
    for (size_t g = 0; g < n_groups; g += CHUNK_GROUPS, input += job->input_stride)
        add_chunk(&sums, format, &band, (const void *)input, min_size(n_groups - g, CHUNK_GROUPS), n_tokens);
    FOR_TOKENS (t)
        store_band(job, t, row, row_step, sums.totals[t]);
}

static void start_streams(const struct matmul_job *job, size_t row, size_t row_step)
{
    for (size_t ahead = 0; ahead < AHEAD_BYTES + 64; ahead += 64)
        for (size_t r = 0; r < VEC_FLOATS; r++)
            prefetch_near(job_row(job, row + r * row_step), ahead);
}

/* Another core has usually touched the output last, and a store that waits for it holds up all behind it. */
static void prefetch_output(const struct matmul_job *job, size_t row, size_t row_step)
{
    for (size_t r = 0; r < VEC_FLOATS; r++) {
        const float *out = &job->out[min_size(row + r * row_step, job->row_end - 1) - job->row_begin];
        for (size_t t = 0; t < job->n_tokens; t++)
            prefetch_to_write(out + t * job->out_stride);
    }
}

INLINE void block_rows(struct block_format format, const struct matmul_job *job, size_t n_tokens)
{
    for (size_t row = job->row_begin; row < job->row_end;) {
        size_t n_turns = max_size((job->row_end - row) / VEC_FLOATS, 1);
        if (n_turns > 1 && n_turns * job->w->row_bytes % 2048 == 0)
            n_turns--; /* else the streams would compete for one or two sets of the cache */
        start_streams(job, row, n_turns);
        prefetch_output(job, row, n_turns);
        for (size_t turn = 0; turn < n_turns; turn++) {
            if (turn % LINE_FLOATS == 0)
                prefetch_output(job, row + min_size(turn + LINE_FLOATS, n_turns - 1), n_turns);
            run_band(format, job, row + turn, n_turns, n_tokens);
        }
        row += n_turns * VEC_FLOATS;
    }
}

/* A function for each format and count of tokens, which the compiler gets through faster than one for all. */
#define DEFINE_ROWS(n_tokens, type, ...)                                                                     \
    static void rows_##type##_##n_tokens(const struct matmul_job *job)                                       \
    {                                                                                                        \
        block_rows(BLOCK_FORMAT(type, __VA_ARGS__), job, n_tokens);                                          \
    }
#define DEFINE_FOR_ONE(...) DEFINE_ROWS(1, __VA_ARGS__)
#define DEFINE_FOR_MORE(...)                                                                                 \
    DEFINE_ROWS(2, __VA_ARGS__) DEFINE_ROWS(3, __VA_ARGS__) DEFINE_ROWS(4, __VA_ARGS__)
#define LIST_FOR_ONE(type, ...) [type][1] = rows_##type##_1,
#define LIST_FOR_MORE(type, ...) [type][2] = rows_##type##_2, rows_##type##_3, rows_##type##_4,
ALL_FORMATS(DEFINE_FOR_ONE)
COMMON_FORMATS(DEFINE_FOR_MORE)

/* Returns false for a job that is left to the panels. */
static bool matmul_rows(const struct matmul_job *job)
{
    static void (*const kernels[QUANT_COUNT][ROWS_MAX_TOKENS + 1])(
        const struct matmul_job *) = { ALL_FORMATS(LIST_FOR_ONE) COMMON_FORMATS(LIST_FOR_MORE) };
    if (job->n_tokens > ROWS_MAX_TOKENS || !kernels[job->w->type][job->n_tokens])
        return false;
    kernels[job->w->type][job->n_tokens](job);
    return true;
}

#endif
