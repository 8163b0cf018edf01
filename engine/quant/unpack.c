/* Each block layout, reduced to small integers with scales and offsets. The inner loops cover 16 or 32
 * adjacent bytes, which the compiler vectorizes.
 * Layouts are given as field@byte; d, m and dmin are F16. */
#include <assert.h>

#include "base/half.h"
#include "quant/quant.h"

/* Makes a shift a constant in each copy of a loop, which keeps the loop's lanes one byte wide. */
#define UNROLL_GROUPS _Pragma("GCC unroll 8")

static float half_at(const uint8_t *at)
{
    return half_to_float(load_u16(at));
}

static void set_scale(struct quant_group *group, float scale, float offset)
{
    group->scale[0] = group->scale[1] = scale;
    group->offset[0] = group->offset[1] = offset;
}

/* Low nibbles hold values 0 to 15, high nibbles 16 to 31. */
static inline void split_nibbles(const uint8_t *restrict qs, int8_t *restrict q, int bias)
{
    for (int i = 0; i < 16; i++) {
        q[i] = (int8_t)((qs[i] & 15) - bias);
        q[i + 16] = (int8_t)((qs[i] >> 4) - bias);
    }
}

/* Adds 16 to value i where bit i of the four bytes is set. */
static inline void add_fifth_bits(const uint8_t *restrict qh, int8_t *restrict q)
{
    static const uint16_t masks[16] = { 0x1,   0x2,   0x4,   0x8,   0x10,   0x20,   0x40,   0x80,
                                        0x100, 0x200, 0x400, 0x800, 0x1000, 0x2000, 0x4000, 0x8000 };
    uint16_t low = load_u16(qh), high = load_u16(qh + 2);
    for (int i = 0; i < 16; i++) {
        q[i] = (int8_t)(q[i] + ((low & masks[i]) ? 16 : 0));
        q[i + 16] = (int8_t)(q[i + 16] + ((high & masks[i]) ? 16 : 0));
    }
}

/* The IQ4 types' nibbles index unevenly spaced levels. */
static inline void look_up_nibbles(const uint8_t *restrict qs, int8_t *restrict q)
{
    static const int8_t levels[16] = QUANT_IQ4_LEVELS;
    for (int i = 0; i < 16; i++) {
        q[i] = levels[qs[i] & 15];
        q[i + 16] = levels[qs[i] >> 4];
    }
}

/* Value i of group g in a field of two bits a value: four groups share each run of 32 bytes. */
static inline uint8_t two_bits(const uint8_t *field, int g, int i)
{
    return field[g / 4 * 32 + i] >> (g % 4 * 2) & 3;
}

/* The same for four bits: two groups share each run. */
static inline uint8_t four_bits(const uint8_t *field, int g, int i)
{
    return field[g / 2 * 32 + i] >> (g % 2 * 4) & 15;
}

/* d@0 qs@2 */
static void unpack_q4_0(const uint8_t *restrict block, struct quant_group *restrict dst)
{
    split_nibbles(block + 2, dst->q, 8);
    set_scale(dst, half_at(block), 0);
}

/* d@0 m@2 qs@4 */
static void unpack_q4_1(const uint8_t *restrict block, struct quant_group *restrict dst)
{
    split_nibbles(block + 4, dst->q, 0);
    set_scale(dst, half_at(block), half_at(block + 2));
}

/* d@0 qh@2 qs@6 */
static void unpack_q5_0(const uint8_t *restrict block, struct quant_group *restrict dst)
{
    split_nibbles(block + 6, dst->q, 16);
    add_fifth_bits(block + 2, dst->q);
    set_scale(dst, half_at(block), 0);
}

/* d@0 m@2 qh@4 qs@8 */
static void unpack_q5_1(const uint8_t *restrict block, struct quant_group *restrict dst)
{
    split_nibbles(block + 8, dst->q, 0);
    add_fifth_bits(block + 4, dst->q);
    set_scale(dst, half_at(block), half_at(block + 2));
}

/* d@0 qs@2 */
static void unpack_q8_0(const uint8_t *restrict block, struct quant_group *restrict dst)
{
    memcpy(dst->q, block + 2, sizeof dst->q);
    set_scale(dst, half_at(block), 0);
}

/* d@0 qs@2 */
static void unpack_iq4_nl(const uint8_t *restrict block, struct quant_group *restrict dst)
{
    look_up_nibbles(block + 2, dst->q);
    set_scale(dst, half_at(block), 0);
}

/* scales@0 qs@16 d@80 dmin@82; a scale byte has the scale in its low nibble and the minimum in its high. */
static void unpack_q2_k(const uint8_t *restrict block, struct quant_group *restrict dst)
{
    UNROLL_GROUPS
    for (int g = 0; g < 8; g++)
        for (int i = 0; i < 32; i++)
            dst[g].q[i] = (int8_t)two_bits(block + 16, g, i);
    float d = half_at(block + 80), dmin = half_at(block + 82);
    for (int j = 0; j < 16; j++) {
        dst[j / 2].scale[j % 2] = d * (float)(block[j] & 15);
        dst[j / 2].offset[j % 2] = -dmin * (float)(block[j] >> 4);
    }
}

/* qh@0 qs@32 scales@96 d@108; the sixteen scales are eight bytes of nibbles, then four of top bits. */
static void unpack_q3_k(const uint8_t *restrict block, struct quant_group *restrict dst)
{
    UNROLL_GROUPS
    for (int g = 0; g < 8; g++)
        for (int i = 0; i < 32; i++)
            dst[g].q[i] = (int8_t)(two_bits(block + 32, g, i) - ((block[i] & 1 << g) ? 0 : 4));
    const uint8_t *scales = block + 96;
    float d = half_at(block + 108);
#pragma GCC unroll 16
    for (int j = 0; j < 16; j++) {
        int low = scales[j % 8] >> (j / 8 * 4) & 15, high = scales[8 + j % 4] >> (j / 4 * 2) & 3;
        dst[j / 2].scale[j % 2] = d * (float)(low + 16 * high - 32);
        dst[j / 2].offset[j % 2] = 0;
    }
}

/* d@0 dmin@2 scales@4, shared by Q4_K and Q5_K. Groups 0 to 3 have their 6-bit scales in bytes 0 to 3 and
 * their minimums in bytes 4 to 7; groups 4 to 7 have nibbles in bytes 8 to 11 and those bytes' spare bits. */
static void unpack_scales_and_minimums(const uint8_t *restrict block, struct quant_group *restrict dst)
{
    float d = half_at(block), dmin = half_at(block + 2);
    for (int g = 0; g < 4; g++) {
        int scale = block[4 + g], minimum = block[8 + g], nibbles = block[12 + g];
        set_scale(&dst[g], d * (float)(scale & 63), -dmin * (float)(minimum & 63));
        set_scale(&dst[g + 4], d * (float)((nibbles & 15) | (scale >> 6) << 4),
                  -dmin * (float)(nibbles >> 4 | (minimum >> 6) << 4));
    }
}

/* qs@16 */
static void unpack_q4_k(const uint8_t *restrict block, struct quant_group *restrict dst)
{
    UNROLL_GROUPS
    for (int g = 0; g < 8; g++)
        for (int i = 0; i < 32; i++)
            dst[g].q[i] = (int8_t)four_bits(block + 16, g, i);
    unpack_scales_and_minimums(block, dst);
}

/* qh@16 qs@48 */
static void unpack_q5_k(const uint8_t *restrict block, struct quant_group *restrict dst)
{
    UNROLL_GROUPS
    for (int g = 0; g < 8; g++)
        for (int i = 0; i < 32; i++)
            dst[g].q[i] = (int8_t)(four_bits(block + 48, g, i) | ((block[16 + i] & 1 << g) ? 16 : 0));
    unpack_scales_and_minimums(block, dst);
}

/* ql@0 qh@128 scales@192 d@208; here groups g and g + 2 share the bytes of their nibbles. */
static void unpack_q6_k(const uint8_t *restrict block, struct quant_group *restrict dst)
{
    UNROLL_GROUPS
    for (int g = 0; g < 8; g++) {
        for (int i = 0; i < 32; i++) {
            int low = block[g / 4 * 64 + g % 2 * 32 + i] >> (g / 2 % 2 * 4) & 15;
            dst[g].q[i] = (int8_t)((low | two_bits(block + 128, g, i) << 4) - 32);
        }
    }
    float d = half_at(block + 208);
    for (int j = 0; j < 16; j++) {
        dst[j / 2].scale[j % 2] = d * (float)(int8_t)block[192 + j];
        dst[j / 2].offset[j % 2] = 0;
    }
}

/* d@0, the scales' top bits@2 and nibbles@4, qs@8 */
static void unpack_iq4_xs(const uint8_t *restrict block, struct quant_group *restrict dst)
{
    float d = half_at(block);
    for (int g = 0; g < 8; g++) {
        int low = block[4 + g / 2] >> (g % 2 * 4) & 15, high = load_u16(block + 2) >> (2 * g) & 3;
        look_up_nibbles(block + 8 + 16 * g, dst[g].q);
        set_scale(&dst[g], d * (float)(low + 16 * high - 32), 0);
    }
}

static void (*const unpackers[QUANT_COUNT])(const uint8_t *block, struct quant_group *dst) = {
    [QUANT_Q4_0] = unpack_q4_0, [QUANT_Q4_1] = unpack_q4_1,     [QUANT_Q5_0] = unpack_q5_0,
    [QUANT_Q5_1] = unpack_q5_1, [QUANT_Q8_0] = unpack_q8_0,     [QUANT_Q2_K] = unpack_q2_k,
    [QUANT_Q3_K] = unpack_q3_k, [QUANT_Q4_K] = unpack_q4_k,     [QUANT_Q5_K] = unpack_q5_k,
    [QUANT_Q6_K] = unpack_q6_k, [QUANT_IQ4_NL] = unpack_iq4_nl, [QUANT_IQ4_XS] = unpack_iq4_xs,
};

void quant_unpack(enum quant_type type, const void *src, struct quant_group *dst, size_t n_values)
{
    assert(unpackers[type]);
    const struct quant_info *info = quant_info(type);
    const uint8_t *block = src;
    for (size_t done = 0; done < n_values; done += info->block_values, block += info->block_bytes)
        unpackers[type](block, dst + done / QUANT_GROUP_VALUES);
}
