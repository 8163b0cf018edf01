/* The kernels in plain C: they run anywhere, and define the right answer for the other levels. */
#include <math.h>

#include "base/half.h"
#include "kernels/levels.h"

#define HALF_GROUP (QUANT_GROUP_VALUES / 2)
#define N_PARTIAL_SUMS 8 /* independent sums, which a compiler can keep in one vector */

struct input_group {
    int8_t q[QUANT_GROUP_VALUES];
    float scale;
    float sum[2]; /* of each half of q */
};

_Static_assert(MATMUL_CHUNK_COLS / QUANT_GROUP_VALUES * sizeof(struct input_group) <= MATMUL_CHUNK_BYTES,
               "a chunk has room for its groups");

static void quantize_chunk(void *dst, const float *x, size_t n)
{
    for (struct input_group *group = dst; n > 0; group++, x += QUANT_GROUP_VALUES, n -= QUANT_GROUP_VALUES) {
        float largest = 0;
        for (size_t i = 0; i < QUANT_GROUP_VALUES; i++)
            largest = fabsf(x[i]) > largest ? fabsf(x[i]) : largest;
        float inverse = largest > QUANTIZE_FLOOR ? 127 / largest : 0;
        *group = (struct input_group){ .scale = largest / 127 };
        for (size_t i = 0; i < QUANT_GROUP_VALUES; i++) {
            group->q[i] = (int8_t)lrintf(x[i] * inverse);
            group->sum[i / HALF_GROUP] += (float)group->q[i];
        }
    }
}

static void quantize(uint8_t *dst, size_t stride, const float *x, size_t n)
{
    for (size_t col = 0; col < n; col += MATMUL_CHUNK_COLS, dst += stride)
        quantize_chunk(dst, x + col, min_size(n - col, MATMUL_CHUNK_COLS));
}

static float dot_groups(const struct quant_group *w, const struct input_group *x, size_t n_groups)
{
    float total = 0;
    for (size_t g = 0; g < n_groups; g++) {
        for (size_t half = 0; half < 2; half++) {
            const int8_t *w_half = w[g].q + half * HALF_GROUP, *x_half = x[g].q + half * HALF_GROUP;
            int32_t dot = 0;
            for (size_t i = 0; i < HALF_GROUP; i++)
                dot += w_half[i] * x_half[i];
            total += x[g].scale * (w[g].scale[half] * (float)dot + w[g].offset[half] * x[g].sum[half]);
        }
    }
    return total;
}

static float dot_floats(const float *a, const float *b, size_t n)
{
    float partial[N_PARTIAL_SUMS] = { 0 }, total = 0;
    size_t i = 0;
    for (; i + N_PARTIAL_SUMS <= n; i += N_PARTIAL_SUMS)
        for (size_t j = 0; j < N_PARTIAL_SUMS; j++)
            partial[j] += a[i + j] * b[i + j];
    for (; i < n; i++)
        total += a[i] * b[i];
    for (size_t j = 0; j < N_PARTIAL_SUMS; j++)
        total += partial[j];
    return total;
}

/* Adds the products of a row's chunk at `col` to each token's total. */
static void add_chunk(float *totals, const struct matmul_job *job, size_t row, size_t col)
{
    const struct matrix *w = job->w;
    const uint8_t *weights = w->data + row * w->row_bytes + quant_row_bytes(w->type, col);
    size_t n = min_size(w->n_cols - col, MATMUL_CHUNK_COLS);
    if (matmul_takes_floats(w->type)) {
        quant_decode(w->type, weights, job->scratch, n);
        for (size_t t = 0; t < job->n_tokens; t++)
            totals[t] +=
                dot_floats(job->scratch, (const float *)(job->input + t * job->input_stride) + col, n);
        return;
    }
    const uint8_t *chunk = job->input + col / MATMUL_CHUNK_COLS * job->input_stride;
    quant_unpack(w->type, weights, job->scratch, n);
    for (size_t t = 0; t < job->n_tokens; t++, chunk += MATMUL_CHUNK_BYTES)
        totals[t] += dot_groups(job->scratch, (const void *)chunk, n / QUANT_GROUP_VALUES);
}

static void matmul(const struct matmul_job *job)
{
    for (size_t row = job->row_begin; row < job->row_end; row++) {
        float totals[MATMUL_MAX_TOKENS] = { 0 };
        for (size_t col = 0; col < job->w->n_cols; col += MATMUL_CHUNK_COLS)
            add_chunk(totals, job, row, col);
        for (size_t t = 0; t < job->n_tokens; t++) {
            float *out = &job->out[t * job->out_stride + row - job->row_begin];
            *out = job->accumulate ? *out + totals[t] : totals[t];
        }
    }
}

static void gemm(const struct gemm_job *job)
{
    for (size_t i = 0; i < job->n_rows; i++) {
        for (size_t k = 0; k < job->depth; k++) {
            float a = job->a[i * job->a_row_stride + k * job->a_col_stride];
            for (size_t j = 0, at = k * job->b_stride; j < job->n_cols; j++, at++)
                job->out[i * job->out_stride + j] +=
                    a * (job->b_type == QUANT_F32 ? ((const float *)job->b)[at]
                                                  : half_to_float(((const uint16_t *)job->b)[at]));
        }
    }
}

/* Softmax with a running maximum, one position at a time. */
static void attend_query(const struct attend_job *job, const struct attend_query *query)
{
    size_t size = job->head_size;
    float top = -INFINITY, total = 0;
    memset(query->out, 0, size * sizeof *query->out);
    for (size_t position = query->begin; position < query->end; position++) {
        struct kv_head head = { job->pages[position / KV_HEAD_TOKENS] + job->head_offset, job->type, size };
        size_t slot = position % KV_HEAD_TOKENS;
        float score = 0;
        for (size_t i = 0; i < size; i++)
            score += query->q[i] * kv_head_read(head, KV_KEYS, slot, i);
        float new_top = fmaxf(top, score), fade = expf(top - new_top), weight = expf(score - new_top);
        for (size_t i = 0; i < size; i++)
            query->out[i] = query->out[i] * fade + weight * kv_head_read(head, KV_VALUES, slot, i);
        total = total * fade + weight;
        top = new_top;
    }
    for (size_t i = 0; i < size; i++)
        query->out[i] /= total;
}

static void attend(const struct attend_job *job)
{
    for (size_t i = 0; i < job->n_queries; i++)
        attend_query(job, &job->queries[i]);
}

static void delta_step(float *state, size_t size, const struct delta_token *token, float *values)
{
    for (size_t j = 0; j < DELTA_TILE; j++) {
        float recalled = 0;
        for (size_t i = 0; i < size; i++)
            recalled += state[i * DELTA_TILE + j] * token->k[i];
        float change = token->beta * (values[j] - token->decay * recalled);
        values[j] = 0;
        for (size_t i = 0; i < size; i++) {
            float *at = &state[i * DELTA_TILE + j];
            *at = token->decay * *at + token->k[i] * change;
            values[j] += *at * token->q[i];
        }
    }
}

static void rms_norm(float *dst, const float *x, const float *weight, size_t n, float epsilon)
{
    float factor = 1 / sqrtf(dot_floats(x, x, n) / (float)n + epsilon);
    for (size_t i = 0; i < n; i++)
        dst[i] = x[i] * factor * (weight ? weight[i] : 1);
}

static void silu_gate(float *gate, const float *up, size_t n)
{
    for (size_t i = 0; i < n; i++)
        gate[i] = gate[i] / (1 + expf(-gate[i])) * up[i];
}

static void gelu_gate(float *gate, const float *up, size_t n)
{
    for (size_t i = 0; i < n; i++) {
        float x = gate[i];
        gate[i] = x / (1 + expf(-x * (GELU_LINEAR + GELU_CUBIC * x * x))) * up[i];
    }
}

static void soft_cap(float *x, size_t n, float cap)
{
    for (size_t i = 0; i < n; i++)
        x[i] = cap * tanhf(x[i] / cap);
}

static void to_half(uint16_t *dst, const float *x, size_t n)
{
    for (size_t i = 0; i < n; i++)
        dst[i] = half_from_float(fminf(fmaxf(x[i], -HALF_MAX), HALF_MAX));
}

const struct kernels kernels_scalar = {
    .quantize = quantize,
    .matmul = matmul,
    .gemm = gemm,
    .attend = attend,
    .delta_step = delta_step,
    .rms_norm = rms_norm,
    .silu_gate = silu_gate,
    .gelu_gate = gelu_gate,
    .soft_cap = soft_cap,
    .to_half = to_half,
};
