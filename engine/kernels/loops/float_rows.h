/* Products of a float matrix and a few tokens. Each token has its own vector of partial sums per row,
 * so its result is the same with any number of other tokens. */
#ifndef SLM_KERNELS_LOOPS_FLOAT_ROWS_H
#define SLM_KERNELS_LOOPS_FLOAT_ROWS_H

#include "kernels/loops/vector.h"

#define FLOAT_ROWS_MAX_TOKENS 8
/* One core reads memory fastest as several distant streams, each prefetched well ahead. */
#define N_STREAMS 4
#define STREAM_AHEAD_BYTES 1024

/* The rows that the streams are at, and their sums so far. */
struct streams {
    const uint8_t *rows[N_STREAMS];
    vfloat totals[N_STREAMS][FLOAT_ROWS_MAX_TOKENS];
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

INLINE void float_rows_of_any_type(const struct matmul_job *job, size_t n_tokens)
{
    if (job->w->type == QUANT_F32)
        float_rows(QUANT_F32, job, n_tokens);
    else if (job->w->type == QUANT_F16)
        float_rows(QUANT_F16, job, n_tokens);
    else
        float_rows(QUANT_BF16, job, n_tokens);
}

static void matmul_float_rows(const struct matmul_job *job)
{
    if (job->n_tokens == 1) { /* compiled apart, so that its sums stay in registers */
        float_rows_of_any_type(job, 1);
        return;
    }
    for (size_t t = 0; t < job->n_tokens; t += FLOAT_ROWS_MAX_TOKENS) {
        struct matmul_job part = *job;
        part.input += t * job->input_stride;
        part.out += t * job->out_stride;
        float_rows_of_any_type(&part, min_size(job->n_tokens - t, FLOAT_ROWS_MAX_TOKENS));
    }
}

#endif
