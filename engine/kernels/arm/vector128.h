/* The primitives of loops/vector.h with NEON. The including level sets DOT_WORDS if it has sdot. */
#ifndef SLM_KERNELS_ARM_VECTOR128_H
#define SLM_KERNELS_ARM_VECTOR128_H

#include <arm_neon.h>

#define VEC_BYTES 16
#define VEC_REGISTERS 32
#define TILE_VECTORS 3
#define TILE_TOKENS 4
#define TILE_QUERIES 4
#define DOT_MULTIPLIES 0
#define WIDE_ZERO 0
#define DOT_BASE 0
#define BYTE_FIELDS
#define OWN_STRIP "kernels/arm/strip.h"
#define OWN_ROW "kernels/arm/row.h"
#if DOT_WORDS
#define OWN_TILE "kernels/arm/tile.h"
typedef int32x4_t dot_sums;
#else
/* A multiplication takes eight bytes, which is two rows. */
typedef struct {
    int16x8_t low, high;
    uint32_t start;
} dot_sums;
#endif
#include "kernels/loops/vector.h"

INLINE vfloat vec_splat(float value)
{
    return vdupq_n_f32(value);
}

INLINE vfloat vec_fma(vfloat a, vfloat b, vfloat c)
{
    return vfmaq_f32(c, a, b);
}

INLINE vfloat vec_accumulate(vfloat sum, vfloat a, vfloat b)
{
    return vfmaq_f32(sum, a, b);
}

INLINE vfloat vec_max(vfloat a, vfloat b)
{
    return vmaxnmq_f32(a, b);
}

INLINE vfloat vec_min(vfloat a, vfloat b)
{
    return vminnmq_f32(a, b);
}

INLINE float vec_sum(vfloat v)
{
    return vaddvq_f32(v);
}

INLINE float vec_largest(vfloat v)
{
    return vmaxnmvq_f32(v);
}

INLINE vint vec_round(vfloat v)
{
    return vcvtnq_s32_f32(v);
}

INLINE vfloat vec_load_halves(const void *at)
{
    return vcvt_f32_f16((float16x4_t)vld1_u8(at));
}

INLINE vfloat vec_load_bfloats(const void *at)
{
    return (vfloat)vshll_n_u16((uint16x4_t)vld1_u8(at), 16);
}

INLINE vint vec_load_int8(const void *at)
{
    uint32_t word;
    memcpy(&word, at, sizeof word);
    return vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)vdup_n_u32(word))));
}

INLINE void vec_store_halves(void *at, vfloat v)
{
    vst1_u8(at, (uint8x8_t)vcvt_f16_f32(v));
}

INLINE void vec_store_int8(void *at, vint v)
{
    uint32_t word = lanes_shuffle((vbits)v, (vbits){ 0x0c080400 })[0];
    memcpy(at, &word, sizeof word);
}

INLINE vfloat vec_from_halves(vbits v)
{
    return vcvt_f32_f16((float16x4_t)vmovn_u32(v));
}

INLINE vbits vec_pin(vbits v)
{
    __asm__ volatile("" : "+w"(v));
    return v;
}

INLINE vbits vec_flag_bytes(vbits v, vbits bits, size_t nibble)
{
    uint8x16_t set = vtstq_u8((uint8x16_t)bits, (uint8x16_t)vdupq_n_u32(0x08040201u << 4 * nibble));
    return (vbits)vbslq_u8(vdupq_n_u8(16), set, (uint8x16_t)v);
}

INLINE vbits vec_insert_bits(vbits v, vbits bits, uint32_t mask)
{
    return vbslq_u32(vdupq_n_u32(mask), bits, v);
}

INLINE vfloat vec_from_top_bytes(vint v)
{
    return vcvtq_n_f32_s32(v, 24);
}

#if DOT_WORDS
INLINE dot_sums dot_start(uint32_t start, bool wide)
{
    (void)wide;
    return vdupq_n_s32((int32_t)start);
}

/* With word i of `values`. The instruction wants that number as a literal. */
INLINE dot_sums dot_word(dot_sums sums, vbits weights, vbits values, size_t i)
{
    int8x16_t w = (int8x16_t)weights, x = (int8x16_t)values;
    return i == 0   ? vdotq_laneq_s32(sums, w, x, 0)
           : i == 1 ? vdotq_laneq_s32(sums, w, x, 1)
           : i == 2 ? vdotq_laneq_s32(sums, w, x, 2)
                    : vdotq_laneq_s32(sums, w, x, 3);
}

/* One load serves four words of activations. */
INLINE dot_sums add_word(dot_sums sums, vbits weights, const uint32_t *x, size_t i, bool wide)
{
    (void)wide;
    return dot_word(sums, weights, vld1q_u32(x + i / 4 * 4), i % 4);
}

INLINE vint dot_finish(dot_sums sums, bool wide)
{
    (void)wide;
    return sums;
}
#else
INLINE dot_sums dot_start(uint32_t start, bool wide)
{
    (void)wide;
    return (dot_sums){ .start = start };
}

/* Wide products are added in pairs to 32-bit sums, which then are what `low` and `high` hold. */
INLINE dot_sums add_word(dot_sums sums, vbits weights, const uint32_t *x, size_t i, bool wide)
{
    int8x16_t w = (int8x16_t)weights, values = (int8x16_t)vdupq_n_u32(x[i]);
    if (wide) {
        sums.low = (int16x8_t)vpadalq_s16((int32x4_t)sums.low, vmull_s8(vget_low_s8(w), vget_low_s8(values)));
        sums.high = (int16x8_t)vpadalq_s16((int32x4_t)sums.high, vmull_high_s8(w, values));
    } else {
        sums.low = vmlal_s8(sums.low, vget_low_s8(w), vget_low_s8(values));
        sums.high = vmlal_high_s8(sums.high, w, values);
    }
    return sums;
}

INLINE vint dot_finish(dot_sums sums, bool wide)
{
    if (wide)
        return vpaddq_s32((int32x4_t)sums.low, (int32x4_t)sums.high);
    uint16x8_t pairs = (uint16x8_t)vpaddq_s16(sums.low, sums.high);
    return vpaddlq_s16((int16x8_t)(pairs + (uint16x8_t)vdupq_n_u32(sums.start)));
}
#endif

INLINE void dot_add(dot_sums *sums, const vbits *weights, size_t n, const uint32_t *x, size_t i, bool wide)
{
    UNROLL
    for (size_t v = 0; v < n; v++)
        sums[v] = add_word(sums[v], weights[v], x, i, wide);
}

INLINE vbits lanes_repeat(const void *at)
{
    return (vbits)vld1q_u8(at);
}

INLINE vbits lanes_gather(const uint8_t *at, size_t stride)
{
    (void)stride;
    return (vbits)vld1q_u8(at);
}

INLINE vbits lanes_shuffle(vbits v, vbits indexes)
{
    return (vbits)vqtbl1q_u8((uint8x16_t)v, (uint8x16_t)indexes);
}

#endif
