/* Norms, activations and conversions. A value's result never depends on its place in a vector. */
#ifndef SLM_KERNELS_LOOPS_ELEMENTWISE_H
#define SLM_KERNELS_LOOPS_ELEMENTWISE_H

#include <math.h>

#include "kernels/loops/vector.h"

/* Beyond this, exp is held constant above and is exactly 0 below, so that its products stay clear of the
 * slow subnormal range. */
#define EXP_LIMIT 60.0f

/* exp(x) = 2^n * exp(r) with |r| <= ln(2) / 2, where six Taylor terms are good to 2e-7. */
INLINE vfloat vec_exp_below_limit(vfloat x)
{
    vfloat clamped = vec_max(x, vec_splat(-EXP_LIMIT));
    vfloat n = vec_fma(clamped, vec_splat((float)M_LOG2E), vec_splat(FLOAT_BASE)); /* in the low bits */
    vfloat r = vec_fma(n - FLOAT_BASE, vec_splat((float)-M_LN2), clamped);
    vfloat series = vec_fma(r, vec_splat(1.0f / 720), vec_splat(1.0f / 120));
    series = vec_fma(series, r, vec_splat(1.0f / 24));
    series = vec_fma(series, r, vec_splat(1.0f / 6));
    series = vec_fma(series, r, vec_splat(0.5f));
    series = vec_fma(series, r, vec_splat(1));
    series = vec_fma(series, r, vec_splat(1));
    return (vfloat)(((vbits)series + ((vbits)n << 23)) & (vbits)(x > -EXP_LIMIT));
}

INLINE vfloat vec_exp(vfloat x)
{
    return vec_exp_below_limit(vec_min(vec_splat(EXP_LIMIT), x));
}

static void rms_norm(float *dst, const float *x, const float *weight, size_t n, float epsilon)
{
    vfloat squares[4] = { 0 }; /* so that no addition waits for the one before */
    size_t done = 0;
    for (; done + 4 * VEC_FLOATS <= n; done += 4 * VEC_FLOATS) {
        UNROLL
        for (size_t j = 0; j < 4; j++) {
            vfloat v = vec_load(x + done + j * VEC_FLOATS);
            squares[j] = vec_fma(v, v, squares[j]);
        }
    }
    for (; done < n; done += VEC_FLOATS) {
        vfloat v = vec_load_some(QUANT_F32, x + done, n - done);
        squares[0] = vec_fma(v, v, squares[0]);
    }
    float factor =
        1 / sqrtf(vec_sum(squares[0] + squares[1] + (squares[2] + squares[3])) / (float)n + epsilon);
    for (size_t i = 0; i < n; i += VEC_FLOATS) {
        vfloat v = vec_load_some(QUANT_F32, x + i, n - i) * factor;
        vec_store_some(dst + i, weight ? v * vec_load_some(QUANT_F32, weight + i, n - i) : v, n - i);
    }
}

/* Both activations are x * sigmoid(x * (linear + cubic * x * x)). */
INLINE void sigmoid_gate(float *gate, const float *up, size_t n, float linear, float cubic)
{
    for (size_t i = 0; i < n; i += VEC_FLOATS) {
        vfloat x = vec_load_some(QUANT_F32, gate + i, n - i);
        vfloat slope = cubic != 0 ? vec_fma(x * x, vec_splat(cubic), vec_splat(linear)) : vec_splat(linear);
        vfloat activated = x / (1 + vec_exp(-x * slope));
        vec_store_some(gate + i, activated * vec_load_some(QUANT_F32, up + i, n - i), n - i);
    }
}

static void silu_gate(float *gate, const float *up, size_t n)
{
    sigmoid_gate(gate, up, n, 1, 0);
}

static void gelu_gate(float *gate, const float *up, size_t n)
{
    sigmoid_gate(gate, up, n, GELU_LINEAR, GELU_CUBIC);
}

static void soft_cap(float *x, size_t n, float cap)
{
    for (size_t i = 0; i < n; i += VEC_FLOATS) {
        vfloat e = vec_exp(vec_load_some(QUANT_F32, x + i, n - i) * (2 / cap));
        vec_store_some(x + i, (e - 1) / (e + 1) * cap, n - i);
    }
}

static void to_half(uint16_t *dst, const float *x, size_t n)
{
    size_t i = 0;
    for (; i + VEC_FLOATS <= n; i += VEC_FLOATS)
        vec_store_halves(dst + i,
                         vec_min(vec_max(vec_load(x + i), vec_splat(-HALF_MAX)), vec_splat(HALF_MAX)));
    if (i < n)
        kernels_scalar.to_half(dst + i, x + i, n - i);
}

#endif
