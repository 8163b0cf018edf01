/* The primitives of loops/vector.h on 128-bit vectors, with SSSE3. There is no FMA and no F16 conversion. */
#ifndef SLM_KERNELS_X86_VECTOR128_H
#define SLM_KERNELS_X86_VECTOR128_H

#include <tmmintrin.h>

#define VEC_BYTES 16
#define VEC_REGISTERS 16
/* A broadcast takes two instructions here, so a tile is wide in rows. */
#define TILE_VECTORS 4
#define TILE_TOKENS 2
#define TILE_QUERIES 4
#define ATTENDS_IN_PAIRS
#define DOT_MULTIPLIES 1
#define WIDE_ZERO 0
#define DOT_BASE 0
typedef __m128i dot_sums;
#include "kernels/loops/vector.h"

INLINE vfloat vec_splat(float value)
{
    return _mm_set1_ps(value);
}

INLINE vfloat vec_fma(vfloat a, vfloat b, vfloat c)
{
    return a * b + c;
}

INLINE vfloat vec_accumulate(vfloat sum, vfloat a, vfloat b)
{
    return a * b + sum;
}

INLINE vfloat vec_max(vfloat a, vfloat b)
{
    return _mm_max_ps(a, b);
}

INLINE vfloat vec_min(vfloat a, vfloat b)
{
    return _mm_min_ps(a, b);
}

INLINE vfloat vec_sqrt(vfloat v)
{
    return _mm_sqrt_ps(v);
}

INLINE float vec_sum(vfloat v)
{
    return (v[0] + v[2]) + (v[1] + v[3]);
}

INLINE float vec_largest(vfloat v)
{
    vfloat two = vec_max(v, _mm_movehl_ps(v, v));
    return _mm_max_ss(two, _mm_movehdup_ps(two))[0];
}

INLINE vint vec_round(vfloat v)
{
    return (vint)_mm_cvtps_epi32(v);
}

/* Subnormal halves go through an integer, since arithmetic on subnormal floats is very slow. */
INLINE vfloat vec_from_halves(vbits v)
{
    vint magnitude = (vint)(v & 0x7fff);
    vint normal = (magnitude << 13) + ((127 - 15) << 23) + ((magnitude > 0x7bff) & (127 - 15) << 23);
    vfloat size = vec_select(magnitude > 0x3ff, (vfloat)normal, vec_to_float(magnitude) * 0x1p-24f);
    return (vfloat)((vbits)size | (v >> 15 << 31));
}

INLINE vfloat vec_load_halves(const void *at)
{
    return vec_from_halves((vbits)_mm_unpacklo_epi16(_mm_loadl_epi64(at), _mm_setzero_si128()));
}

INLINE vfloat vec_load_bfloats(const void *at)
{
    return (vfloat)_mm_unpacklo_epi16(_mm_setzero_si128(), _mm_loadl_epi64(at));
}

INLINE vint vec_load_int8(const void *at)
{
    vbits word = { 0 };
    memcpy(&word, at, 4);
    return (vint)lanes_shuffle(word, (vbits)vec_indexes() << 24) >> 24;
}

INLINE void vec_store_halves(void *at, vfloat v)
{
    uint16_t halves[VEC_FLOATS];
    for (size_t i = 0; i < VEC_FLOATS; i++)
        halves[i] = half_from_float(v[i]);
    memcpy(at, halves, sizeof halves);
}

INLINE void vec_store_int8(void *at, vint v)
{
    vbits bytes = lanes_shuffle((vbits)v, (vbits){ 0x0c080400 });
    memcpy(at, &bytes, 4);
}

INLINE vbits vec_pin(vbits v)
{
    __asm__ volatile("" : "+x"(v));
    return v;
}

/* A high bit is at least 16, and a low one is positive. */
INLINE vbits vec_flag_bytes(vbits v, vbits bits, size_t nibble)
{
    __m128i bit = (__m128i)(bits & 0x08040201u << 4 * nibble), flag = _mm_set1_epi8(16);
    return v | (vbits)(nibble ? _mm_min_epu8(flag, bit) : _mm_sign_epi8(flag, bit));
}

INLINE void add_pair_products(vint *sums, const vbits *rows, size_t n, uint32_t pair)
{
    UNROLL
    for (size_t v = 0; v < n; v++)
        sums[v] = (vint)vec_pin((vbits)sums[v] +
                                (vbits)_mm_madd_epi16((__m128i)rows[v], _mm_set1_epi32((int)pair)));
}

INLINE dot_sums dot_start(uint32_t start, bool wide)
{
    (void)wide;
    return _mm_set1_epi32((int)start);
}

/* Pinned, so that the compiler keeps a tile's order: left alone, it regroups the sums and spills. */
INLINE void add_products(dot_sums *sums, const vbits *weights, size_t n, __m128i values, bool wide)
{
    __m128i products[4];
    UNROLL
    for (size_t v = 0; v < n; v++) {
        __m128i w = (__m128i)weights[v];
        if (wide) { /* the sign moves to the activations, and one pair of products fills 16 bits */
            __m128i pairs = _mm_maddubs_epi16(_mm_abs_epi8(w), _mm_sign_epi8(values, w));
            products[v] = _mm_madd_epi16(pairs, _mm_set1_epi16(1));
        } else {
            products[v] = (__m128i)vec_pin((vbits)_mm_maddubs_epi16(w, values));
        }
    }
    UNROLL
    for (size_t v = 0; v < n; v++)
        sums[v] = (__m128i)vec_pin(
            (vbits)(wide ? _mm_add_epi32(sums[v], products[v]) : _mm_add_epi16(sums[v], products[v])));
}

INLINE void dot_add(dot_sums *sums, const vbits *weights, size_t n, const uint32_t *x, size_t i, bool wide)
{
    add_products(sums, weights, n, _mm_set1_epi32((int)x[i]), wide);
}

INLINE void dot_add_lanes(dot_sums sums[4], const vbits weights[4], const uint32_t *x, bool wide)
{
    __m128i values = (__m128i)lanes_repeat(x);
    UNROLL
    for (size_t i = 0; i < 4; i++)
        add_products(&sums[i], &weights[i], 1, values, wide);
}

INLINE dot_sums dot_merge(dot_sums start, const dot_sums sums[4], bool wide)
{
    return (dot_sums)lanes_merge((vbits)start, (const vbits *)sums, !wide);
}

INLINE vint dot_finish_times(dot_sums sums, vbits multipliers)
{
    return (vint)_mm_madd_epi16(sums, (__m128i)multipliers);
}

INLINE vint dot_finish(dot_sums sums, bool wide)
{
    return (vint)(wide ? sums : _mm_madd_epi16(sums, _mm_set1_epi16(1)));
}

INLINE vbits lanes_gather(const uint8_t *at, size_t stride)
{
    (void)stride;
    return (vbits)vec_load(at);
}

INLINE vbits lanes_repeat(const void *at)
{
    return (vbits)vec_load(at);
}

INLINE vbits lanes_shuffle(vbits v, vbits indexes)
{
    return (vbits)_mm_shuffle_epi8((__m128i)v, (__m128i)indexes);
}

#endif
