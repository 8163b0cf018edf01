/* The primitives of loops/vector.h on 256-bit vectors, with AVX2, FMA and F16C. */
#ifndef SLM_KERNELS_X86_VECTOR256_H
#define SLM_KERNELS_X86_VECTOR256_H

#include <immintrin.h>

#define VEC_BYTES 32
#define VEC_REGISTERS 16
/* On a Zen 3, tiles of 2 by 4 and 2 by 6 measured 1 to 5% slower. */
#define TILE_VECTORS 3
#define TILE_TOKENS 3
#define TILE_QUERIES 6
#define ATTENDS_IN_PAIRS
#define DOT_MULTIPLIES (!DOT_WORDS)
#define WIDE_ZERO (DOT_WORDS ? 128 : 0)
#define DOT_BASE (DOT_WORDS ? FLOAT_BASE : 0)
typedef __m256i dot_sums;
#include "kernels/loops/vector.h"

INLINE vfloat vec_splat(float value)
{
    return _mm256_set1_ps(value);
}

INLINE vfloat vec_fma(vfloat a, vfloat b, vfloat c)
{
    return _mm256_fmadd_ps(a, b, c);
}

/* As assembly: given the choice of three forms, the compiler moves a tile's sums about and spills some. */
INLINE vfloat vec_accumulate(vfloat sum, vfloat a, vfloat b)
{
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
}

INLINE vfloat vec_max(vfloat a, vfloat b)
{
    return _mm256_max_ps(a, b);
}

INLINE vfloat vec_min(vfloat a, vfloat b)
{
    return _mm256_min_ps(a, b);
}

INLINE vfloat vec_sqrt(vfloat v)
{
    return _mm256_sqrt_ps(v);
}

INLINE float vec_sum(vfloat v)
{
    __m128 four = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
    __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

INLINE float vec_largest(vfloat v)
{
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_max_ss(two, _mm_movehdup_ps(two))[0];
}

INLINE vint vec_round(vfloat v)
{
    return (vint)_mm256_cvtps_epi32(v);
}

INLINE vfloat vec_load_halves(const void *at)
{
    return _mm256_cvtph_ps(_mm_loadu_si128(at));
}

INLINE vfloat vec_load_bfloats(const void *at)
{
    return (vfloat)((vbits)_mm256_cvtepu16_epi32(_mm_loadu_si128(at)) << 16);
}

INLINE vint vec_load_int8(const void *at)
{
    return (vint)_mm256_cvtepi8_epi32(_mm_loadl_epi64(at));
}

INLINE void vec_store_halves(void *at, vfloat v)
{
    _mm_storeu_si128(at, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void vec_store_int8(void *at, vint v)
{
    __m128i shorts =
        _mm_packs_epi32(_mm256_castsi256_si128((__m256i)v), _mm256_extracti128_si256((__m256i)v, 1));
    _mm_storel_epi64(at, _mm_packs_epi16(shorts, shorts));
}

INLINE vfloat vec_from_halves(vbits v)
{
    __m256i packed = _mm256_shuffle_epi8((__m256i)v, _mm256_set1_epi64x(0x0d0c090805040100));
    return _mm256_cvtph_ps(_mm256_castsi256_si128(_mm256_permute4x64_epi64(packed, 0x08)));
}

INLINE vbits vec_pin(vbits v)
{
    __asm__ volatile("" : "+x"(v));
    return v;
}

/* A high bit is at least 16, and a low one is positive. */
INLINE vbits vec_flag_bytes(vbits v, vbits bits, size_t nibble)
{
    __m256i bit = (__m256i)(bits & 0x08040201u << 4 * nibble), flag = _mm256_set1_epi8(16);
    return v | (vbits)(nibble ? _mm256_min_epu8(flag, bit) : _mm256_sign_epi8(flag, bit));
}

INLINE void add_pair_products(vint *sums, const vbits *rows, size_t n, uint32_t pair)
{
    __m256i factors = _mm256_set1_epi32((int)pair);
#if DOT_WORDS
    UNROLL
    for (size_t v = 0; v < n; v++)
        sums[v] = (vint)vec_pin((vbits)_mm256_dpwssd_avx_epi32((__m256i)sums[v], (__m256i)rows[v], factors));
#else
    vbits products[4];
    UNROLL
    for (size_t v = 0; v < n; v++)
        products[v] = vec_pin((vbits)_mm256_madd_epi16((__m256i)rows[v], factors));
    UNROLL
    for (size_t v = 0; v < n; v++) /* as assembly, like vec_accumulate */
        __asm__ volatile("vpaddd %1, %0, %0" : "+x"(sums[v]) : "x"(products[v]));
#endif
}

INLINE dot_sums dot_start(uint32_t start, bool wide)
{
    (void)wide;
    return _mm256_set1_epi32((int)start);
}

#if !DOT_WORDS
/* As vec_accumulate. A first product goes to a new register, since several sums share their start. */
INLINE __m256i add_product(__m256i sum, __m256i product, bool wide, bool is_first)
{
    if (wide || is_first)
        return (__m256i)vec_pin(add_words((vbits)sum, (vbits)product, !wide));
    __asm__ volatile("vpaddw %1, %0, %0" : "+x"(sum) : "x"(product));
    return sum;
}
#endif

/* Pinned, so that the compiler keeps a tile's order: left alone, it regroups the sums and spills. Products
 * before additions measured 4% faster on a Zen 3 than the two in turns. */
INLINE void add_products(dot_sums *sums, const vbits *weights, size_t n, __m256i values, bool wide,
                         bool is_first)
{
#if DOT_WORDS
    (void)wide;
    (void)is_first;
    UNROLL
    for (size_t v = 0; v < n; v++)
        sums[v] = (__m256i)vec_pin((vbits)_mm256_dpbusd_avx_epi32(sums[v], (__m256i)weights[v], values));
#else
    __m256i products[4];
    UNROLL
    for (size_t v = 0; v < n; v++) {
        __m256i w = (__m256i)weights[v];
        if (wide) { /* the sign moves to the activations, and one pair of products fills 16 bits */
            __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(values, w));
            products[v] = _mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
        } else {
            products[v] = (__m256i)vec_pin((vbits)_mm256_maddubs_epi16(w, values));
        }
    }
    UNROLL
    for (size_t v = 0; v < n; v++)
        sums[v] = add_product(sums[v], products[v], wide, is_first);
#endif
}

INLINE void dot_add(dot_sums *sums, const vbits *weights, size_t n, const uint32_t *x, size_t i, bool wide)
{
    add_products(sums, weights, n, _mm256_set1_epi32((int)x[i]), wide, i == 0);
}

INLINE void dot_add_lanes(dot_sums sums[4], const vbits weights[4], const uint32_t *x, bool wide)
{
    __m256i values = (__m256i)lanes_repeat(x);
    UNROLL
    for (size_t i = 0; i < 4; i++)
        add_products(&sums[i], &weights[i], 1, values, wide, true);
}

INLINE dot_sums dot_merge(dot_sums start, const dot_sums sums[4], bool wide)
{
    return (dot_sums)lanes_merge((vbits)start, (const vbits *)sums, !DOT_WORDS && !wide);
}

INLINE vint dot_finish_times(dot_sums sums, vbits multipliers)
{
    return (vint)_mm256_madd_epi16(sums, (__m256i)multipliers);
}

INLINE vint dot_finish(dot_sums sums, bool wide)
{
    return (vint)(DOT_WORDS || wide ? sums : _mm256_madd_epi16(sums, _mm256_set1_epi16(1)));
}

INLINE vbits lanes_gather(const uint8_t *at, size_t stride)
{
    return (vbits)_mm256_loadu2_m128i((const void *)(at + stride), (const void *)at);
}

INLINE vbits lanes_repeat(const void *at)
{
    return (vbits)_mm256_broadcastsi128_si256(_mm_loadu_si128(at));
}

INLINE vbits lanes_shuffle(vbits v, vbits indexes)
{
    return (vbits)_mm256_shuffle_epi8((__m256i)v, (__m256i)indexes);
}

#endif
