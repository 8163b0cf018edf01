/* The primitives of loops/vector.h on 512-bit vectors. The including level sets DOT_WORDS if it has VNNI. */
#ifndef SLM_KERNELS_X86_VECTOR512_H
#define SLM_KERNELS_X86_VECTOR512_H

#include <immintrin.h>

#define VEC_BYTES 64
#define VEC_REGISTERS 32
/* Beside 512-bit arithmetic an Ice Lake core loads about one vector a cycle. A tile of 4 by 3 needs fewer
 * loads than one of 6 by 2, and measured 15% faster. */
#define TILE_VECTORS 3
#define TILE_TOKENS 4
#define TILE_QUERIES 8
#define ATTENDS_IN_PAIRS
#define DOT_MULTIPLIES (!DOT_WORDS)
#define WIDE_ZERO (DOT_WORDS ? 128 : 0)
#define DOT_BASE (DOT_WORDS ? FLOAT_BASE : 0)
typedef __m512i dot_sums;
#include "kernels/loops/vector.h"

INLINE vfloat vec_splat(float value)
{
    return _mm512_set1_ps(value);
}

INLINE vfloat vec_fma(vfloat a, vfloat b, vfloat c)
{
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vfloat vec_accumulate(vfloat sum, vfloat a, vfloat b)
{
    return _mm512_fmadd_ps(a, b, sum);
}

INLINE vfloat vec_max(vfloat a, vfloat b)
{
    return _mm512_max_ps(a, b);
}

INLINE vfloat vec_min(vfloat a, vfloat b)
{
    return _mm512_min_ps(a, b);
}

INLINE vfloat vec_sqrt(vfloat v)
{
    return _mm512_sqrt_ps(v);
}

INLINE float vec_sum(vfloat v)
{
    return _mm512_reduce_add_ps(v);
}

INLINE float vec_largest(vfloat v)
{
    return _mm512_reduce_max_ps(v);
}

INLINE vint vec_round(vfloat v)
{
    return (vint)_mm512_cvtps_epi32(v);
}

INLINE vfloat vec_load_halves(const void *at)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256(at));
}

INLINE vfloat vec_load_bfloats(const void *at)
{
    return (vfloat)((vbits)_mm512_cvtepu16_epi32(_mm256_loadu_si256(at)) << 16);
}

INLINE vint vec_load_int8(const void *at)
{
    return (vint)_mm512_cvtepi8_epi32(_mm_loadu_si128(at));
}

INLINE void vec_store_halves(void *at, vfloat v)
{
    _mm256_storeu_si256(at, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void vec_store_int8(void *at, vint v)
{
    _mm_storeu_si128(at, _mm512_cvtepi32_epi8((__m512i)v));
}

INLINE vfloat vec_from_halves(vbits v)
{
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)v));
}

INLINE vbits vec_pin(vbits v)
{
    __asm__ volatile("" : "+v"(v));
    return v;
}

INLINE vbits vec_flag_bytes(vbits v, vbits bits, size_t nibble)
{
    __mmask64 set =
        _mm512_test_epi8_mask((__m512i)bits, (__m512i)((vbits){ 0 } + (0x08040201u << 4 * nibble)));
    return (vbits)_mm512_mask_add_epi8((__m512i)v, set, (__m512i)v, _mm512_set1_epi8(16));
}

INLINE void add_pair_products(vint *sums, const vbits *rows, size_t n, uint32_t pair)
{
    __m512i factors = _mm512_set1_epi32((int)pair);
    UNROLL
    for (size_t v = 0; v < n; v++) {
#if DOT_WORDS
        sums[v] = (vint)vec_pin((vbits)_mm512_dpwssd_epi32((__m512i)sums[v], (__m512i)rows[v], factors));
#else
        sums[v] = (vint)vec_pin((vbits)sums[v] + (vbits)_mm512_madd_epi16((__m512i)rows[v], factors));
#endif
    }
}

INLINE dot_sums dot_start(uint32_t start, bool wide)
{
    (void)wide;
    return _mm512_set1_epi32((int)start);
}

/* Pinned, so that the compiler keeps a tile's order: left alone, it regroups the sums and spills. */
INLINE void add_products(dot_sums *sums, const vbits *weights, size_t n, __m512i values, bool wide)
{
#if DOT_WORDS
    (void)wide;
    UNROLL
    for (size_t v = 0; v < n; v++)
        sums[v] = (__m512i)vec_pin((vbits)_mm512_dpbusd_epi32(sums[v], (__m512i)weights[v], values));
#else
    __m512i products[4];
    UNROLL
    for (size_t v = 0; v < n; v++) {
        __m512i w = (__m512i)weights[v];
        if (wide) { /* the sign moves to the activations, and one pair of products fills 16 bits */
            __m512i pairs = _mm512_maddubs_epi16(
                _mm512_abs_epi8(w),
                _mm512_mask_sub_epi8(values, _mm512_movepi8_mask(w), _mm512_setzero_si512(), values));
            products[v] = _mm512_madd_epi16(pairs, _mm512_set1_epi16(1));
        } else {
            products[v] = (__m512i)vec_pin((vbits)_mm512_maddubs_epi16(w, values));
        }
    }
    UNROLL
    for (size_t v = 0; v < n; v++)
        sums[v] = (__m512i)vec_pin(
            (vbits)(wide ? _mm512_add_epi32(sums[v], products[v]) : _mm512_add_epi16(sums[v], products[v])));
#endif
}

INLINE void dot_add(dot_sums *sums, const vbits *weights, size_t n, const uint32_t *x, size_t i, bool wide)
{
    add_products(sums, weights, n, _mm512_set1_epi32((int)x[i]), wide);
}

INLINE void dot_add_lanes(dot_sums sums[4], const vbits weights[4], const uint32_t *x, bool wide)
{
    __m512i values = (__m512i)lanes_repeat(x);
    UNROLL
    for (size_t i = 0; i < 4; i++)
        add_products(&sums[i], &weights[i], 1, values, wide);
}

INLINE dot_sums dot_merge(dot_sums start, const dot_sums sums[4], bool wide)
{
    return (dot_sums)lanes_merge((vbits)start, (const vbits *)sums, !DOT_WORDS && !wide);
}

INLINE vint dot_finish_times(dot_sums sums, vbits multipliers)
{
    return (vint)_mm512_madd_epi16(sums, (__m512i)multipliers);
}

INLINE vint dot_finish(dot_sums sums, bool wide)
{
    return (vint)(DOT_WORDS || wide ? sums : _mm512_madd_epi16(sums, _mm512_set1_epi16(1)));
}

INLINE vbits lanes_gather(const uint8_t *at, size_t stride)
{
    __m512i v = _mm512_castsi128_si512(_mm_loadu_si128((const void *)at));
    v = _mm512_inserti32x4(v, _mm_loadu_si128((const void *)(at + stride)), 1);
    v = _mm512_inserti32x4(v, _mm_loadu_si128((const void *)(at + 2 * stride)), 2);
    return (vbits)_mm512_inserti32x4(v, _mm_loadu_si128((const void *)(at + 3 * stride)), 3);
}

INLINE vbits lanes_repeat(const void *at)
{
    return (vbits)_mm512_broadcast_i32x4(_mm_loadu_si128(at));
}

INLINE vbits lanes_shuffle(vbits v, vbits indexes)
{
    return (vbits)_mm512_shuffle_epi8((__m512i)v, (__m512i)indexes);
}

#endif
