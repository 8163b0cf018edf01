/* Matrix products for up to eight tokens, straight from the file's layout. Each token has its own vector of
 * partial sums per row, so its result is the same with any number of other tokens. */
#ifndef SLM_KERNELS_LOOPS_ROWS_H
#define SLM_KERNELS_LOOPS_ROWS_H

#include "kernels/loops/blocks.h"

/* One core reads memory fastest as several distant streams, each prefetched well ahead. */
#define N_STREAMS 4
#define STREAM_AHEAD_BYTES 1024

/* The activations that one step of weights meets, in the order that the codes come out. */
struct row_input {
    vbits q[2];
    vfloat scale;
    vfloat sum, half_sum[2]; /* scale times the sum of each word's bytes: in both of q, and in each */
};
_Static_assert(sizeof(struct row_input) == 3 * VEC_LANES * GROUP, "matmul_input_bytes counts on this");

static void quantize_for_rows(void *dst, const float *x, size_t n)
{
    struct row_input *input = dst;
    size_t n_groups = n / GROUP, n_steps = div_up(n_groups, VEC_LANES);
    memset(&input[n_steps - 1], 0, sizeof *input); /* lanes past the row's end add nothing */
    for (size_t g = 0; g < n_groups; g++) {
        struct row_input *step = &input[g / VEC_LANES];
        size_t lane = g % VEC_LANES;
        vint rounded[GROUP / VEC_FLOATS];
        float scale = round_group(rounded, x + g * GROUP);
        UNROLL
        for (size_t i = 0; i < GROUP; i += VEC_FLOATS)
            vec_store_int8((char *)&step->q[i / 16] + 16 * lane + i % 16, rounded[i / VEC_FLOATS]);
        memcpy((float *)&step->scale + 4 * lane, (float[4]){ scale, scale, scale, scale }, 16);
    }
    for (struct row_input *step = input; step < input + n_steps; step++) {
        UNROLL
        for (size_t half = 0; half < 2; half++) {
            vint sums = vec_dot_widen(vec_dot((vint){ 0 }, (vbits){ 0 } + 0x01010101, step->q[half]));
            step->half_sum[half] = vec_to_float(sums) * step->scale;
        }
        step->sum = step->half_sum[0] + step->half_sum[1];
    }
}

/* Sums the products of n_halves vectors of codes, taking `mask` of each after a shift. */
INLINE vint dot_codes(const vbits *codes, const vbits *q, size_t n_halves, uint32_t shift, uint32_t mask)
{
    vint sums = { 0 };
    UNROLL
    for (size_t half = 0; half < n_halves; half++)
        sums = vec_dot(sums, codes[half] >> shift & mask, q[half]);
    return vec_dot_widen(sums);
}

INLINE vfloat add_step(vfloat total, struct block_format format, const struct step *w,
                       const struct row_input *x)
{
    size_t n_halves = format.has_halves ? 1 : 2;
    UNROLL
    for (size_t part = 0; part < 2; part += n_halves) {
        const vbits *codes = &w->codes[part], *q = &x->q[part];
        vint dot = DOT_WORDS || format.n_bits < 8 ? dot_codes(codes, q, n_halves, 0, ~0u)
                                                  : dot_codes(codes, q, n_halves, 0, LOW_NIBBLES) +
                                                        dot_codes(codes, q, n_halves, 4, LOW_NIBBLES) * 16;
        vfloat sum = format.has_halves ? x->half_sum[part] : x->sum;
        vfloat product = format.zero ? vec_fma(vec_to_float(dot), x->scale, sum * (float)-format.zero)
                                     : vec_to_float(dot) * x->scale;
        total = vec_fma(product, w->scale[part], total);
        if (format.has_offset)
            total = vec_fma(sum, w->offset[part], total);
    }
    return total;
}

/* The rows that the streams are at, and their sums so far. */
struct streams {
    const uint8_t *rows[N_STREAMS];
    vfloat totals[N_STREAMS][MATMUL_ROWS_MAX_TOKENS];
};

/* Each stream takes its own part of the range. In the last turns, some repeat the last row. */
INLINE size_t stream_row(const struct matmul_job *job, size_t stream, size_t turn)
{
    return job->row_begin + stream * div_up(job->row_end - job->row_begin, N_STREAMS) + turn;
}

INLINE void streams_start(struct streams *s, const struct matmul_job *job, size_t turn, size_t n_tokens)
{
    UNROLL
    for (size_t i = 0; i < N_STREAMS; i++) {
        s->rows[i] = job->w->data + min_size(stream_row(job, i, turn), job->row_end - 1) * job->w->row_bytes;
        for (size_t t = 0; t < n_tokens; t++)
            s->totals[i][t] = (vfloat){ 0 };
    }
    for (size_t ahead = 0; turn == 0 && ahead < STREAM_AHEAD_BYTES; ahead += 64)
        for (size_t i = 0; i < N_STREAMS; i++)
            prefetch_near(s->rows[i], ahead);
}

INLINE void streams_finish(const struct streams *s, const struct matmul_job *job, size_t turn,
                           size_t n_tokens)
{
    UNROLL
    for (size_t i = 0; i < N_STREAMS; i++) {
        size_t row = stream_row(job, i, turn);
        for (size_t t = 0; t < n_tokens && row < job->row_end; t++) {
            float *out = &job->out[t * job->out_stride + row - job->row_begin];
            float total = vec_sum(s->totals[i][t]);
            *out = job->accumulate ? *out + total : total;
        }
    }
}

INLINE void add_chunk(struct streams *s, struct block_format format, const struct matmul_job *job,
                      size_t index, size_t n_groups, size_t n_tokens)
{
    const uint8_t *input = job->input + index * (chunk_groups(format) / VEC_LANES) * sizeof(struct row_input);
    UNROLL
    for (size_t first = 0; first < N_STREAMS; first += TILE_ROWS) {
        const uint8_t *chunks[TILE_ROWS];
        struct chunk_scales scales[TILE_ROWS];
        UNROLL
        for (size_t i = 0; i < TILE_ROWS; i++) {
            chunks[i] = s->rows[first + i] + index * chunk_bytes(format);
            UNROLL
            for (size_t line = 0; line < chunk_bytes(format); line += 64)
                prefetch_near(chunks[i], STREAM_AHEAD_BYTES + line);
            scales[i] = chunk_scales(format, chunks[i]);
        }
        UNROLL
        for (size_t group = 0; group < chunk_groups(format); group += VEC_LANES) {
            struct step w[TILE_ROWS];
            UNROLL
            for (size_t i = 0; i < TILE_ROWS; i++)
                w[i] = unpack_step(format, chunks[i], &scales[i], group, n_groups);
            for (size_t t = 0; t < n_tokens; t++) {
                struct row_input x =
                    ((const struct row_input *)(input + t * job->input_stride))[group / VEC_LANES];
                UNROLL
                for (size_t i = 0; i < TILE_ROWS; i++)
                    s->totals[first + i][t] = add_step(s->totals[first + i][t], format, &w[i], &x);
            }
        }
    }
}

INLINE void block_rows(struct block_format format, const struct matmul_job *job, size_t n_tokens)
{
    size_t n_groups = job->w->n_cols / GROUP, n_chunks = n_groups / chunk_groups(format);
    for (size_t turn = 0; turn < div_up(job->row_end - job->row_begin, N_STREAMS); turn++) {
        struct streams s;
        streams_start(&s, job, turn, n_tokens);
        if (format.type == QUANT_GROUPS) {
            UNROLL
            for (size_t i = 0; i < N_STREAMS; i++) {
                struct quant_group *groups = (struct quant_group *)job->scratch + i * n_groups;
                quant_unpack(job->w->type, s.rows[i], groups, job->w->n_cols);
                s.rows[i] = (const uint8_t *)groups;
            }
        }
        for (size_t chunk = 0; chunk < n_chunks; chunk++)
            add_chunk(&s, format, job, chunk, chunk_groups(format), n_tokens);
        if (format.block_groups == 1 && n_groups % VEC_LANES)
            add_chunk(&s, format, job, n_chunks, n_groups % VEC_LANES, n_tokens);
        streams_finish(&s, job, turn, n_tokens);
    }
}

INLINE void add_floats(struct streams *s, enum quant_type type, const struct matmul_job *job, size_t col,
                       size_t n_cols, size_t n_tokens)
{
    UNROLL
    for (size_t i = 0; i < N_STREAMS; i++) {
        const uint8_t *at = s->rows[i] + col * (type == QUANT_F32 ? 4 : 2);
        prefetch_near(at, STREAM_AHEAD_BYTES);
        vfloat w = vec_load_some(type, at, n_cols);
        for (size_t t = 0; t < n_tokens; t++) {
            const uint8_t *x = job->input + t * job->input_stride + col * sizeof(float);
            s->totals[i][t] = vec_fma(w, vec_load_some(QUANT_F32, x, n_cols), s->totals[i][t]);
        }
    }
}

INLINE void float_rows(enum quant_type type, const struct matmul_job *job, size_t n_tokens)
{
    for (size_t turn = 0; turn < div_up(job->row_end - job->row_begin, N_STREAMS); turn++) {
        struct streams s;
        streams_start(&s, job, turn, n_tokens);
        size_t col = 0;
        for (; col + VEC_FLOATS <= job->w->n_cols; col += VEC_FLOATS)
            add_floats(&s, type, job, col, VEC_FLOATS, n_tokens);
        if (col < job->w->n_cols)
            add_floats(&s, type, job, col, job->w->n_cols - col, n_tokens);
        streams_finish(&s, job, turn, n_tokens);
    }
}

INLINE void rows_of_any_type(const struct matmul_job *job, size_t n_tokens)
{
    if (job->w->type == QUANT_F32) {
        float_rows(QUANT_F32, job, n_tokens);
    } else if (job->w->type == QUANT_F16) {
        float_rows(QUANT_F16, job, n_tokens);
    } else if (job->w->type == QUANT_BF16) {
        float_rows(QUANT_BF16, job, n_tokens);
    } else {
#define BLOCK_ROWS(format) block_rows(format, job, n_tokens)
        SWITCH_BLOCK_FORMAT(job->w->type, BLOCK_ROWS)
#undef BLOCK_ROWS
    }
}

/* Compiled apart, so that its sums stay in registers. */
static __attribute__((noinline)) void rows_for_one_token(const struct matmul_job *job)
{
    rows_of_any_type(job, 1);
}

static void matmul_rows(const struct matmul_job *job)
{
    if (job->n_tokens == 1)
        rows_for_one_token(job);
    else if (job->n_tokens > 1)
        rows_of_any_type(job, job->n_tokens);
}

#endif
