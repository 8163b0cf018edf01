/* The primitives of loops/vector.h on 256-bit vectors, with AVX2, FMA and F16C. */
#ifndef SLM_KERNELS_X86_VECTOR256_H
#define SLM_KERNELS_X86_VECTOR256_H

#include <immintrin.h>

#define VEC_BYTES 32
#define PANEL_VECTORS 2
#define TILE_TOKENS 3
#define TILE_ROWS 2
#define TILE_QUERIES 6
#include "kernels/loops/vector.h"

INLINE vfloat vec_splat(float value)
{
    return _mm256_set1_ps(value);
}

INLINE vfloat vec_fma(vfloat a, vfloat b, vfloat c)
{
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vfloat vec_max(vfloat a, vfloat b)
{
    return _mm256_max_ps(a, b);
}

INLINE vfloat vec_min(vfloat a, vfloat b)
{
    return _mm256_min_ps(a, b);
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

INLINE vfloat vec_splat_half(const void *at)
{
    return _mm256_cvtph_ps(_mm_set1_epi16((short)load_u16(at)));
}

INLINE vbits vec_pin(vbits v)
{
    __asm__ volatile("" : "+x"(v));
    return v;
}

INLINE void vec_transpose(vbits v[VEC_FLOATS])
{
    __m256i a[8], b[8];
    UNROLL
    for (size_t i = 0; i < 8; i += 2) {
        a[i] = _mm256_unpacklo_epi32((__m256i)v[i], (__m256i)v[i + 1]);
        a[i + 1] = _mm256_unpackhi_epi32((__m256i)v[i], (__m256i)v[i + 1]);
    }
    UNROLL
    for (size_t i = 0; i < 8; i += 2) { /* now each square of four words is transposed */
        size_t from = i / 4 * 4 + i % 4 / 2;
        b[i] = _mm256_unpacklo_epi64(a[from], a[from + 2]);
        b[i + 1] = _mm256_unpackhi_epi64(a[from], a[from + 2]);
    }
    UNROLL
    for (size_t i = 0; i < 4; i++) {
        v[i] = (vbits)_mm256_permute2x128_si256(b[i], b[i + 4], 0x20);
        v[i + 4] = (vbits)_mm256_permute2x128_si256(b[i], b[i + 4], 0x31);
    }
}

INLINE vbits vec_flag_bytes(vbits v, vbits bits, vbits mask, uint8_t flag)
{
    return v | (vbits)((vbytes)((vbytes)(bits & mask) == (vbytes)mask) & flag);
}

/* As assembly, so that the compiler keeps a tile's order: left alone, it regroups the sums and spills. */
INLINE vint vec_dot(vint sums, vbits unsigned_bytes, vbits signed_bytes)
{
    __m256i pairs = _mm256_maddubs_epi16((__m256i)unsigned_bytes, (__m256i)signed_bytes);
    __asm__ volatile("vpaddw %1, %0, %0" : "+x"(sums) : "x"(pairs));
    return sums;
}

INLINE vint vec_dot_widen(vint sums)
{
    return (vint)_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1));
}

INLINE vbits lanes_repeat(const void *at)
{
    return (vbits)_mm256_broadcastsi128_si256(_mm_loadu_si128(at));
}

INLINE vbits lanes_gather(const uint8_t *at, size_t stride, size_t n_lanes)
{
    return (vbits)_mm256_loadu2_m128i((const void *)(at + (n_lanes > 1 ? stride : 0)), (const void *)at);
}

INLINE vbits lanes_pick(const uint8_t *at, const int pieces[4], size_t first)
{
    size_t stride = 16 * (size_t)(pieces[first + 1] - pieces[first]);
    at += 16 * (size_t)pieces[first];
    return stride ? lanes_gather(at, stride, 2) : lanes_repeat(at);
}

INLINE vfloat lanes_spread(const vfloat *values, size_t first, size_t stride)
{
    vint indexes = (vec_indexes() >> 2) * (int)stride + (int)(first % 8);
    return _mm256_permutevar8x32_ps(values[first / 8], (__m256i)indexes);
}

INLINE vfloat lanes_first_half(vbits v)
{
    __m256i filled = _mm256_shufflelo_epi16((__m256i)v, 0);
    return _mm256_cvtph_ps(_mm256_castsi256_si128(_mm256_permute4x64_epi64(filled, 0x08)));
}

INLINE vbits lanes_shuffle(vbits v, vbits indexes)
{
    return (vbits)_mm256_shuffle_epi8((__m256i)v, (__m256i)indexes);
}

#endif
