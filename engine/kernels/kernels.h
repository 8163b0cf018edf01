/* The arithmetic of the forward pass, as one table per CPU level. Kernels know nothing of threads, and no
 * result depends on how rows, tokens or queries are grouped into calls. */
#ifndef SLM_KERNELS_KERNELS_H
#define SLM_KERNELS_KERNELS_H

#include "base/cpu.h"
#include "base/util.h"
#include "quant/matrix.h"

enum matmul_kind {
    MATMUL_ROWS,   /* few tokens, bound by memory: works straight from the file's blocks */
    MATMUL_PANELS, /* many tokens, bound by arithmetic: unpacks a panel of rows into the cache first */
    MATMUL_KINDS
};

#define MATMUL_ROWS_MAX_TOKENS 8
#define MATMUL_PANELS_MAX_TOKENS 128
#define MATMUL_ROW_UNIT 48 /* ranges of rows run fastest in multiples of this */

struct matmul_job {
    const struct matrix *w;
    size_t row_begin, row_end;
    const uint8_t *input; /* per token: floats for a float matrix, else what quantize[kind] wrote */
    size_t input_stride;  /* bytes */
    size_t n_tokens;
    float *out; /* out[token * out_stride + row - row_begin] */
    size_t out_stride;
    bool accumulate; /* add to out */
    void *scratch;   /* matmul_scratch_bytes, aligned to 64 */
};

#define ATTEND_PAGE_TOKENS 32
#define ATTEND_MAX_QUERIES 32

/* Queries that read one key/value head. In each page that head has, in F16, its keys transposed,
 * [head_size][ATTEND_PAGE_TOKENS], and then its values, [ATTEND_PAGE_TOKENS][head_size]. */
struct attend_job {
    uint8_t *const *pages; /* by position / ATTEND_PAGE_TOKENS */
    size_t head_offset;    /* bytes into a page */
    size_t head_size;
    size_t n_queries;
    struct attend_query {
        const float *q; /* already scaled */
        float *out;
        size_t begin, end; /* the positions it sees; neither decreases from one query to the next */
    } queries[ATTEND_MAX_QUERIES];
};

struct kernels {
    /* To 8 bits with a scale per 32 values, in the layout that matmul[kind] of the same level reads.
     * dst is aligned to 64 and holds matmul_input_bytes. */
    void (*quantize[MATMUL_KINDS])(void *dst, const float *x, size_t n);
    void (*matmul[MATMUL_KINDS])(const struct matmul_job *job);
    void (*attend)(const struct attend_job *job);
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
static inline size_t matmul_input_bytes(enum matmul_kind kind, size_t n_cols)
{
    return round_up(n_cols, 128) * (kind == MATMUL_ROWS ? 6 : 3) / 2;
}

static inline size_t matmul_scratch_bytes(size_t n_cols)
{
    return 160 * KIB + round_up(n_cols, 128) * 6;
}

#endif
