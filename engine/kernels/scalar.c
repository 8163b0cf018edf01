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

static void quantize(void *dst, const float *x, size_t n)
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

static void matmul(const struct matmul_job *job)
{
    const struct matrix *w = job->w;
    bool floats = matmul_takes_floats(w->type);
    for (size_t row = job->row_begin; row < job->row_end; row++) {
        if (floats)
            quant_decode(w->type, w->data + row * w->row_bytes, job->scratch, w->n_cols);
        else
            quant_unpack(w->type, w->data + row * w->row_bytes, job->scratch, w->n_cols);
        for (size_t t = 0; t < job->n_tokens; t++) {
            const void *x = job->input + t * job->input_stride;
            float dot = floats ? dot_floats(job->scratch, x, w->n_cols)
                               : dot_groups(job->scratch, x, w->n_cols / QUANT_GROUP_VALUES);
            float *out = &job->out[t * job->out_stride + row - job->row_begin];
            *out = job->accumulate ? *out + dot : dot;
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
        const uint16_t *head = (const void *)(job->pages[position / ATTEND_PAGE_TOKENS] + job->head_offset);
        const uint16_t *key = head + position % ATTEND_PAGE_TOKENS;
        const uint16_t *value = head + (ATTEND_PAGE_TOKENS + position % ATTEND_PAGE_TOKENS) * size;
        float score = 0;
        for (size_t i = 0; i < size; i++)
            score += query->q[i] * half_to_float(key[i * ATTEND_PAGE_TOKENS]);
        float new_top = fmaxf(top, score), fade = expf(top - new_top), weight = expf(score - new_top);
        for (size_t i = 0; i < size; i++)
            query->out[i] = query->out[i] * fade + weight * half_to_float(value[i]);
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
    .quantize = { [MATMUL_ROWS] = quantize, [MATMUL_PANELS] = quantize },
    .matmul = { [MATMUL_ROWS] = matmul, [MATMUL_PANELS] = matmul },
    .attend = attend,
    .rms_norm = rms_norm,
    .silu_gate = silu_gate,
    .gelu_gate = gelu_gate,
    .soft_cap = soft_cap,
    .to_half = to_half,
};
