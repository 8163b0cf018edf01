/* Activations, rounded to 8 bits in groups of 32, with all that a product needs to know about each group. */
#ifndef SLM_KERNELS_LOOPS_INPUT_H
#define SLM_KERNELS_LOOPS_INPUT_H

#include "kernels/loops/vector.h"

#define GROUP ((size_t)QUANT_GROUP_VALUES)
#define CHUNK_GROUPS (MATMUL_CHUNK_COLS / GROUP)
#define INPUT_AHEAD_BYTES 2048

/* Weights come as unsigned codes that stand for code - zero. A sum of products therefore starts from minus
 * zero times the sum of the activations, which is worked out here for each zero that a format has. */
struct input_chunk {
    uint32_t words[MATMUL_CHUNK_COLS / 4];          /* four signed bytes each */
    float scales[CHUNK_GROUPS], sums[CHUNK_GROUPS]; /* sums of the scaled values */
    uint32_t starts_8[CHUNK_GROUPS], starts_16[CHUNK_GROUPS];
    uint32_t half_starts_32[2 * CHUNK_GROUPS];
    float minus_bases[CHUNK_GROUPS]; /* -DOT_BASE * scale */
    uint32_t starts_128[CHUNK_GROUPS];
    float half_sums[2 * CHUNK_GROUPS];
};
_Static_assert(sizeof(struct input_chunk) == MATMUL_CHUNK_BYTES, "callers lay their buffers out by this");

/* Rounds one group to integers from -127 to 127. For each half, `pairs` gets the sum of the first two bytes
 * of every word, plus 65536 times that of the last two. */
INLINE void round_group(struct input_chunk *chunk, size_t group, const float *x, int32_t pairs[2])
{
    vfloat magnitudes = { 0 };
    UNROLL
    for (size_t i = 0; i < GROUP; i += VEC_FLOATS)
        magnitudes = vec_max(magnitudes, (vfloat)((vbits)vec_load(x + i) & 0x7fffffff));
    float largest = vec_largest(magnitudes), inverse = largest > QUANTIZE_FLOOR ? 127 / largest : 0;
    /* Two bits to spare make the scale's product with DOT_BASE exact. */
    chunk->scales[group] = float_from_bits(float_to_bits(largest * (1.0f / 127)) & ~3u);
    vint sums[2] = { 0 };
    UNROLL
    for (size_t i = 0; i < GROUP; i += VEC_FLOATS) {
        vint rounded = vec_round(vec_load(x + i) * inverse);
        vec_store_int8((char *)chunk->words + group * GROUP + i, rounded);
        sums[i / 16] += rounded;
    }
    UNROLL
    for (size_t half = 0; half < 2; half++) {
        lane_ints four = lanes_sum(sums[half]);
        pairs[half] = four[0] + four[1] + (four[2] + four[3]) * 65536;
    }
}

INLINE int32_t first_of(int32_t pair)
{
    return (int16_t)pair;
}

INLINE int32_t second_of(int32_t pair)
{
    return (pair + 0x8000) >> 16;
}

INLINE uint32_t start_for(int32_t pair, int32_t zero)
{
    if (DOT_WORDS)
        return float_to_bits(DOT_BASE) - (uint32_t)(zero * (first_of(pair) + second_of(pair)));
    return ((uint32_t)(-zero * first_of(pair)) & 0xffff) | (uint32_t)(-zero * second_of(pair)) << 16;
}

INLINE void describe_groups(struct input_chunk *restrict chunk, const int32_t *restrict pairs)
{
    float half_scales[2 * CHUNK_GROUPS];
#pragma omp simd
    for (size_t g = 0; g < CHUNK_GROUPS; g++) {
        int32_t pair = pairs[2 * g] + pairs[2 * g + 1];
        half_scales[2 * g] = half_scales[2 * g + 1] = chunk->scales[g];
        chunk->minus_bases[g] = -DOT_BASE * chunk->scales[g];
        chunk->sums[g] = (float)(first_of(pair) + second_of(pair)) * chunk->scales[g];
        chunk->starts_8[g] = start_for(pair, 8);
        chunk->starts_16[g] = start_for(pair, 16);
        chunk->starts_128[g] = start_for(pair, 128);
    }
#pragma omp simd
    for (size_t i = 0; i < 2 * CHUNK_GROUPS; i++) {
        chunk->half_sums[i] = (float)(first_of(pairs[i]) + second_of(pairs[i])) * half_scales[i];
        chunk->half_starts_32[i] = start_for(pairs[i], 32);
    }
}

static void quantize(uint8_t *dst, size_t stride, const float *x, size_t n)
{
    for (size_t col = 0; col < n; col += MATMUL_CHUNK_COLS, dst += stride) {
        struct input_chunk *chunk = (void *)dst;
        int32_t pairs[2 * CHUNK_GROUPS] = { 0 };
        memset(chunk->scales, 0, sizeof chunk->scales);
        /* Other cores have usually written the floats, and read the chunks. The next token's come next. */
        for (size_t line = 0; line < sizeof *chunk; line += 64)
            prefetch_to_write(dst + sizeof *chunk + line);
        for (size_t g = 0; g < CHUNK_GROUPS && col + g * GROUP < n; g++) {
            prefetch_near(x + col + g * GROUP, INPUT_AHEAD_BYTES);
            prefetch_near(x + col + g * GROUP, INPUT_AHEAD_BYTES + 64);
            round_group(chunk, g, x + col + g * GROUP, &pairs[2 * g]);
        }
        describe_groups(chunk, pairs);
    }
}

#endif
