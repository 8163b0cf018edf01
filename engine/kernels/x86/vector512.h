/* The primitives of loops/vector.h on 512-bit vectors. The including level sets DOT_WORDS if it has VNNI. */
#ifndef SLM_KERNELS_X86_VECTOR512_H
#define SLM_KERNELS_X86_VECTOR512_H

#include <immintrin.h>

#define VEC_BYTES 64
/* Beside 512-bit arithmetic an Ice Lake core loads about one vector a cycle. A tile of 4 by 3 needs fewer
 * loads than one of 6 by 2, and measured 15% faster. */
#define PANEL_VECTORS 3
#define TILE_TOKENS 4
#define TILE_ROWS 4
#define TILE_QUERIES 8
#include "kernels/loops/vector.h"

INLINE vfloat vec_splat(float value)
{
    return _mm512_set1_ps(value);
}

INLINE vfloat vec_fma(vfloat a, vfloat b, vfloat c)
{
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vfloat vec_max(vfloat a, vfloat b)
{
    return _mm512_max_ps(a, b);
}

INLINE vfloat vec_min(vfloat a, vfloat b)
{
    return _mm512_min_ps(a, b);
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

INLINE vfloat vec_splat_half(const void *at)
{
    return _mm512_cvtph_ps(_mm256_set1_epi16((short)load_u16(at)));
}

INLINE vbits vec_pin(vbits v)
{
    __asm__ volatile("" : "+v"(v));
    return v;
}

INLINE void vec_transpose(vbits v[VEC_FLOATS])
{
    __m512i a[16], b[16];
    UNROLL
    for (size_t i = 0; i < 16; i += 2) {
        a[i] = _mm512_unpacklo_epi32((__m512i)v[i], (__m512i)v[i + 1]);
        a[i + 1] = _mm512_unpackhi_epi32((__m512i)v[i], (__m512i)v[i + 1]);
    }
    UNROLL
    for (size_t i = 0; i < 16; i += 2) { /* now each square of four words is transposed */
        size_t from = i / 4 * 4 + i % 4 / 2;
        b[i] = _mm512_unpacklo_epi64(a[from], a[from + 2]);
        b[i + 1] = _mm512_unpackhi_epi64(a[from], a[from + 2]);
    }
    UNROLL
    for (size_t i = 0; i < 4; i++) {
        __m512i even_top = _mm512_shuffle_i32x4(b[i], b[i + 4], 0x88);
        __m512i odd_top = _mm512_shuffle_i32x4(b[i], b[i + 4], 0xdd);
        __m512i even_bottom = _mm512_shuffle_i32x4(b[i + 8], b[i + 12], 0x88);
        __m512i odd_bottom = _mm512_shuffle_i32x4(b[i + 8], b[i + 12], 0xdd);
        v[i] = (vbits)_mm512_shuffle_i32x4(even_top, even_bottom, 0x88);
        v[i + 4] = (vbits)_mm512_shuffle_i32x4(odd_top, odd_bottom, 0x88);
        v[i + 8] = (vbits)_mm512_shuffle_i32x4(even_top, even_bottom, 0xdd);
        v[i + 12] = (vbits)_mm512_shuffle_i32x4(odd_top, odd_bottom, 0xdd);
    }
}

INLINE vbits vec_flag_bytes(vbits v, vbits bits, vbits mask, uint8_t flag)
{
    __mmask64 set = _mm512_test_epi8_mask((__m512i)bits, (__m512i)mask);
    return (vbits)_mm512_mask_add_epi8((__m512i)v, set, (__m512i)v, _mm512_set1_epi8((char)flag));
}

/* As assembly, so that the compiler keeps a tile's order: left alone, it regroups the sums and spills. */
INLINE vint vec_dot(vint sums, vbits unsigned_bytes, vbits signed_bytes)
{
#if DOT_WORDS
    __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(unsigned_bytes), "v"(signed_bytes));
#else
    __m512i pairs = _mm512_maddubs_epi16((__m512i)unsigned_bytes, (__m512i)signed_bytes);
    __asm__ volatile("vpaddw %1, %0, %0" : "+v"(sums) : "v"(pairs));
#endif
    return sums;
}

INLINE vint vec_dot_widen(vint sums)
{
    return DOT_WORDS ? sums : (vint)_mm512_madd_epi16((__m512i)sums, _mm512_set1_epi16(1));
}

INLINE vbits lanes_repeat(const void *at)
{
    return (vbits)_mm512_broadcast_i32x4(_mm_loadu_si128(at));
}

INLINE vbits lanes_gather(const uint8_t *at, size_t stride, size_t n_lanes)
{
    if (__builtin_constant_p(n_lanes) && n_lanes == 4 && stride <= 24 && stride % 2 == 0) {
        /* The first 64 bytes have lanes 0 and 2 on whole words, and the last 64 have lanes 1 and 3. */
        int gap = (int)stride / 2;
        vint lane = vec_indexes() >> 2;
        vint words = (vec_indexes() & 3) + (lane & 1) * (28 - gap) + (lane >> 1) * gap;
        return (vbits)_mm512_permutex2var_epi32(_mm512_loadu_si512(at), (__m512i)words,
                                                _mm512_loadu_si512(at + 3 * stride - 48));
    }
    __m512i v = _mm512_castsi128_si512(_mm_loadu_si128((const void *)at));
    v = _mm512_inserti32x4(v, _mm_loadu_si128((const void *)(at + (n_lanes > 1 ? stride : 0))), 1);
    v = _mm512_inserti32x4(v, _mm_loadu_si128((const void *)(at + (n_lanes > 2 ? 2 * stride : 0))), 2);
    return (vbits)_mm512_inserti32x4(v, _mm_loadu_si128((const void *)(at + (n_lanes > 3 ? 3 * stride : 0))),
                                     3);
}

INLINE vbits lanes_pick(const uint8_t *at, const int pieces[4], size_t first)
{
    (void)first; /* four lanes always start at 0 */
    long long a = 2LL * pieces[0], b = 2LL * pieces[1], c = 2LL * pieces[2], d = 2LL * pieces[3];
    return (vbits)_mm512_permutexvar_epi64((__m512i){ a, a + 1, b, b + 1, c, c + 1, d, d + 1 },
                                           _mm512_loadu_si512(at));
}

INLINE vfloat lanes_spread(const vfloat *values, size_t first, size_t stride)
{
    return _mm512_permutexvar_ps((__m512i)((vec_indexes() >> 2) * (int)stride + (int)first), *values);
}

INLINE vfloat lanes_first_half(vbits v)
{
    __m512i firsts =
        _mm512_setr_epi64(0, 0x0008000800080008, 0x0010001000100010, 0x0018001800180018, 0, 0, 0, 0);
    return _mm512_cvtph_ps(_mm512_castsi512_si256(_mm512_permutexvar_epi16(firsts, (__m512i)v)));
}

INLINE vbits lanes_shuffle(vbits v, vbits indexes)
{
    return (vbits)_mm512_shuffle_epi8((__m512i)v, (__m512i)indexes);
}

#endif
