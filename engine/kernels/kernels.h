/* The arithmetic of the forward pass, as one table per CPU level. Kernels know nothing of threads, and no
 * result depends on how rows, tokens or queries are grouped into calls. */
#ifndef SLM_KERNELS_KERNELS_H
#define SLM_KERNELS_KERNELS_H

#include "base/cpu.h"
#include "base/util.h"
#include "kernels/kv_head.h"
#include "quant/matrix.h"

#define MATMUL_MAX_TOKENS 128
#define MATMUL_CHUNK_COLS 256 /* quantized activations come in chunks of this many */
#define MATMUL_CHUNK_BYTES 576
#define MATMUL_PANEL_BYTES (128 * KIB)
#define MATMUL_ROW_UNIT 48 /* ranges of rows run fastest in multiples of this */

struct matmul_job {
    const struct matrix *w;
    size_t row_begin, row_end;
    /* For a float matrix, the tokens' floats, input_stride bytes apart. Else their first chunks, side by
     * side, with each token's next chunk input_stride bytes on. */
    const uint8_t *input;
    size_t input_stride;
    size_t n_tokens; /* from 1 to MATMUL_MAX_TOKENS */
    /* A float matrix has one kernel for the many tokens of a prompt and one for few, and they round
     * differently. For a quantized matrix this changes nothing. */
    bool is_prompt;
    float *out; /* out[token * out_stride + row - row_begin] */
    size_t out_stride;
    bool accumulate; /* add to out */
    void *scratch;   /* matmul_scratch_bytes, aligned to 64 */
};

/* out[n_rows][n_cols] += a[n_rows][depth] * b[depth][n_cols], with all strides in values. */
struct gemm_job {
    size_t n_rows, n_cols, depth;
    float *out;
    size_t out_stride;
    const float *a;
    size_t a_row_stride, a_col_stride;
    const void *b;
    size_t b_stride;
    enum quant_type b_type; /* F32 or F16 */
};

#define ATTEND_MAX_QUERIES 96
#define ATTEND_QUERY_UNIT 24 /* queries run fastest in multiples of this */

/* Queries that read one key/value head. */
struct attend_job {
    uint8_t *const *pages; /* by position / KV_HEAD_TOKENS */
    size_t head_offset;    /* bytes into a page */
    enum quant_type type;  /* F16 or Q8_0 */
    size_t head_size;
    void *scratch; /* matmul_scratch_bytes, aligned to 64 */
    size_t n_queries;
    bool is_prompt; /* its queries may take another kernel, which rounds differently */
    struct attend_query {
        const float *q; /* already scaled */
        float *out;
        size_t begin, end; /* the positions it sees; neither decreases from one query to the next */
    } queries[ATTEND_MAX_QUERIES];
};

#define DELTA_TILE 32 /* columns of a head's state, which are independent of each other */

struct delta_token {
    const float *q, *k;
    float overlap; /* q . k */
    float decay, beta;
};

struct kernels {
    /* To 8 bits with a scale per 32 values, in chunks that are `stride` bytes apart and aligned to 64. Only
     * the same level can read them. */
    void (*quantize)(uint8_t *dst, size_t stride, const float *x, size_t n);
    void (*matmul)(const struct matmul_job *job);
    void (*gemm)(const struct gemm_job *job);
    void (*attend)(const struct attend_job *job);
    /* With M the [size][DELTA_TILE] state and v the DELTA_TILE values: M becomes decay M, then
     * M + k (beta (v - M'k))', and v becomes M'q. */
    void (*delta_step)(float *state, size_t size, const struct delta_token *token, float *values);
    /* weight may be NULL, and dst may be x. */
    void (*rms_norm)(float *dst, const float *x, const float *weight, size_t n, float epsilon);
    /* gate[i] = activation(gate[i]) * up[i] */
    void (*silu_gate)(float *gate, const float *up, size_t n);
    void (*gelu_gate)(float *gate, const float *up, size_t n);
    /* x[i] = cap * tanh(x[i] / cap) */
    void (*soft_cap)(float *x, size_t n, float cap);
    /* Saturates instead of making infinities. */
    void (*to_half)(uint16_t *dst, const float *x, size_t n);
};

/* `level` is one that cpu_supports. */
const struct kernels *kernels_get(enum cpu_level level);

static inline bool matmul_takes_floats(enum quant_type type)
{
    return type == QUANT_F32 || type == QUANT_F16 || type == QUANT_BF16;
}

/* These two sizes hold for every level. */
static inline size_t matmul_scratch_bytes(size_t n_cols)
{
    return max_size(MATMUL_PANEL_BYTES,
                    16 * quant_row_bytes(QUANT_Q8_0, round_up(n_cols, QUANT_GROUP_VALUES)));
}

static inline size_t matmul_input_bytes(size_t n_cols, size_t n_tokens)
{
    return div_up(n_cols, MATMUL_CHUNK_COLS) * n_tokens * MATMUL_CHUNK_BYTES;
}

#endif
