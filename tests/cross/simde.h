/* Included before an x86 level's source, in place of immintrin.h: SIMDe builds AVX-512 from AVX2 and plain C.
 * What it lacks is defined here, element by element, after Intel's descriptions. */
#ifndef TESTS_CROSS_SIMDE_H
#define TESTS_CROSS_SIMDE_H

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_INLINE /* inlined into unrolled loops, it takes minutes to compile */
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>

#include <math.h>
#include <stdint.h>
#include <string.h>

#define EMULATED static __attribute__((noinline, unused))

/* Defines a conversion of each of 16 elements, x. */
#define CONVERSION(name, to_vector, to_element, from_vector, from_element, expression)                       \
    EMULATED to_vector name(from_vector v)                                                                   \
    {                                                                                                        \
        from_element from[16];                                                                               \
        to_element to[16];                                                                                   \
        to_vector result;                                                                                    \
        memcpy(from, &v, sizeof from);                                                                       \
        for (int i = 0; i < 16; i++) {                                                                       \
            from_element x = from[i];                                                                        \
            to[i] = (to_element)(expression);                                                                \
        }                                                                                                    \
        memcpy(&result, to, sizeof to);                                                                      \
        return result;                                                                                       \
    }

CONVERSION(emulate_cvtepi32_epi8, __m128i, uint8_t, __m512i, uint32_t, x)
CONVERSION(emulate_cvtepi32_epi16, __m256i, uint16_t, __m512i, uint32_t, x)
CONVERSION(emulate_cvtepi8_epi32, __m512i, int32_t, __m128i, int8_t, x)
CONVERSION(emulate_cvtepu16_epi32, __m512i, uint32_t, __m256i, uint16_t, x)
CONVERSION(emulate_cvtps_epi32, __m512i, int32_t, __m512, float, _mm_cvtss_si32(_mm_set_ss(x)))
CONVERSION(emulate_cvtph_ps, __m512, float, __m256i, uint16_t, _cvtsh_ss(x))
CONVERSION(emulate_cvtps_ph, __m256i, uint16_t, __m512, float, _cvtss_sh(x, _MM_FROUND_TO_NEAREST_INT))

/* By halves, as compilers do it. */
EMULATED float emulate_reduce(__m512 v, int adds)
{
    for (int half = 8; half > 0; half /= 2)
        for (int i = 0; i < half; i++)
            v[i] = adds ? v[i] + v[i + half] : fmaxf(v[i], v[i + half]);
    return v[0];
}

#undef simde_mm512_cvtps_ph /* a macro in newer versions */
#define simde_mm512_cvtepi32_epi8 emulate_cvtepi32_epi8
#define simde_mm512_cvtepi32_epi16 emulate_cvtepi32_epi16
#define simde_mm512_cvtepi8_epi32 emulate_cvtepi8_epi32
#define simde_mm512_cvtepu16_epi32 emulate_cvtepu16_epi32
#define simde_mm512_cvtps_epi32 emulate_cvtps_epi32
#define simde_mm512_cvtph_ps emulate_cvtph_ps
#define simde_mm512_cvtps_ph(v, to_nearest) emulate_cvtps_ph(v)
#define simde_mm512_reduce_add_ps(v) emulate_reduce(v, 1)
#define simde_mm512_reduce_max_ps(v) emulate_reduce(v, 0)

#endif
