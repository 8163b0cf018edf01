/* Encoding: choose each block's scales, round them as the type stores them, and pack the codes that lie
 * nearest under the stored scales. unpack.c describes the layouts. */
#include "quant/encode.h"

#include <assert.h>
#include <float.h>
#include <math.h>

#include "base/half.h"
#include "quant/fit.h"

/* One block's input. */
struct block {
    const float *x;
    float weight[QUANT_MAX_BLOCK_VALUES];
    const struct quant_feedback *feedback; /* or NULL */
    float *ranked;                         /* with feedback: x by rank, and then the errors */
};

static struct fit_run run_of(const struct block *block, int index, int n_values, int min_code, int max_code)
{
    int first = index * n_values;
    return (struct fit_run){ block->x + first, block->weight + first, n_values, min_code, max_code };
}

static float clamp(float value, float low, float high)
{
    return value > high ? high : value >= low ? value : low;
}

/* Stores the nearest finite F16 and returns its value. */
static float store_half(uint8_t *dst, float value)
{
    uint16_t half = half_from_float(clamp(value, -HALF_MAX, HALF_MAX));
    memcpy(dst, &half, sizeof half);
    return half_to_float(half);
}

/* The multiple of `unit` that is nearest to `value`, from low to high. */
static int nearest_multiple(float value, float unit, int low, int high)
{
    return (int)lrintf(clamp(unit != 0 ? value / unit : 0, (float)low, (float)high));
}

static void round_with_feedback(const struct block *block, const struct fit_run *run, int n_values,
                                const struct fit_levels *levels, uint8_t *codes)
{
    const struct quant_feedback *feedback = block->feedback;
    float *ranked = block->ranked;
    for (int rank = 0; rank < n_values; rank++) {
        uint8_t place = feedback->order[rank];
        struct fit_levels own = levels[run->n_values == 16 ? place / 16 : place / 32];
        float x = ranked[rank] + own.minimum;
        int code = nearest_multiple(x, own.scale, run->min_code, run->max_code);
        float error = ranked[rank] = x - own.scale * (float)code;
        const float *factors = feedback->factors + (size_t)rank * feedback->stride;
        codes[place] = (uint8_t)(code - run->min_code);
#pragma omp simd
        for (int later = rank + 1; later < n_values; later++)
            ranked[later] += error * factors[later];
    }
}

/* `run` is the first of the block's n_runs, and `levels` are those of each. */
static void round_block(const struct block *block, struct fit_run run, int n_runs,
                        const struct fit_levels *levels, uint8_t *codes)
{
    if (block->feedback) {
        round_with_feedback(block, &run, n_runs * run.n_values, levels, codes);
        return;
    }
    for (int i = 0; i < n_runs; i++, run.x += run.n_values, codes += run.n_values)
        fit_codes(&run, levels[i], codes);
}

/* A block of 32 with its scale in front. */
static void choose_codes(const struct block *block, int min_code, int max_code, uint8_t *dst, uint8_t *codes)
{
    struct fit_run run = run_of(block, 0, 32, min_code, max_code);
    round_block(block, run, 1, &(struct fit_levels){ .scale = store_half(dst, fit_scale(&run)) }, codes);
}

static void pack_nibbles(const uint8_t *restrict low, const uint8_t *restrict high, int n_bytes,
                         uint8_t *restrict dst)
{
    for (int i = 0; i < n_bytes; i++)
        dst[i] = (uint8_t)((low[i] & 15) | high[i] << 4);
}

static void encode_q4_0(const struct block *block, uint8_t *dst)
{
    uint8_t codes[32];
    choose_codes(block, -8, 7, dst, codes);
    pack_nibbles(codes, codes + 16, 16, dst + 2);
}

static void encode_q5_0(const struct block *block, uint8_t *dst)
{
    uint8_t codes[32];
    choose_codes(block, -16, 15, dst, codes);
    uint32_t fifth_bits = 0;
    for (int i = 0; i < 32; i++)
        fifth_bits |= (uint32_t)(codes[i] >> 4) << i;
    memcpy(dst + 2, &fifth_bits, sizeof fifth_bits);
    pack_nibbles(codes, codes + 16, 16, dst + 6);
}

/* Code -128 stays unused, since kernels may negate a weight within its byte. */
static void encode_q8_0(const struct block *block, uint8_t *dst)
{
    uint8_t codes[32] = { 0 };
    choose_codes(block, -127, 127, dst, codes);
    for (int i = 0; i < 32; i++)
        dst[2 + i] = (uint8_t)(codes[i] - 127);
}

/* A Q4_K group's levels, as 6-bit multiples of the block's. */
struct multiples {
    int scale, minimum;
};

static struct fit_levels levels_of(struct multiples multiples, struct fit_levels unit)
{
    return (struct fit_levels){ unit.scale * (float)multiples.scale,
                                unit.minimum * (float)multiples.minimum };
}

/* Rounding the scale and the minimum apart is often not the best pair, so the neighbours are tried too. */
static struct multiples choose_multiples(const struct fit_run *run, struct fit_levels wanted,
                                         struct fit_levels unit)
{
    struct multiples nearest = { nearest_multiple(wanted.scale, unit.scale, 1, 62),
                                 nearest_multiple(wanted.minimum, unit.minimum, 1, 62) };
    struct multiples best = nearest;
    float best_error = INFINITY;
    for (int trial = 0; trial < 9; trial++) {
        struct multiples tried = { nearest.scale + trial / 3 - 1, nearest.minimum + trial % 3 - 1 };
        float error = fit_error(run, levels_of(tried, unit));
        if (error < best_error) {
            best_error = error;
            best = tried;
        }
    }
    return best;
}

static void pack_multiples(const struct multiples *groups, uint8_t *dst)
{
    for (int g = 0; g < 4; g++) {
        struct multiples first = groups[g], second = groups[g + 4];
        dst[g] = (uint8_t)(first.scale | (second.scale >> 4) << 6);
        dst[g + 4] = (uint8_t)(first.minimum | (second.minimum >> 4) << 6);
        dst[g + 8] = (uint8_t)((second.scale & 15) | (second.minimum & 15) << 4);
    }
}

/* Fills the 16 bytes that Q4_K and Q5_K start with. */
static void choose_k_codes(const struct block *block, int max_code, uint8_t *dst, uint8_t *codes)
{
    struct fit_levels wanted[8], largest = { 0, 0 };
    for (int g = 0; g < 8; g++) {
        struct fit_run run = run_of(block, g, 32, 0, max_code);
        wanted[g] = fit_scale_and_minimum(&run);
        largest.scale = fmaxf(largest.scale, wanted[g].scale);
        largest.minimum = fmaxf(largest.minimum, wanted[g].minimum);
    }
    struct fit_levels unit = { store_half(dst, largest.scale / 63),
                               store_half(dst + 2, largest.minimum / 63) };
    struct multiples chosen[8];
    struct fit_levels levels[8];
    for (int g = 0; g < 8; g++) {
        struct fit_run run = run_of(block, g, 32, 0, max_code);
        chosen[g] = choose_multiples(&run, wanted[g], unit);
        levels[g] = levels_of(chosen[g], unit);
    }
    round_block(block, run_of(block, 0, 32, 0, max_code), 8, levels, codes);
    pack_multiples(chosen, dst + 4);
}

static void pack_k_nibbles(const uint8_t *codes, uint8_t *dst)
{
    for (int pair = 0; pair < 4; pair++)
        pack_nibbles(codes + 64 * pair, codes + 64 * pair + 32, 32, dst + 32 * pair);
}

static void encode_q4_k(const struct block *block, uint8_t *dst)
{
    uint8_t codes[256];
    choose_k_codes(block, 15, dst, codes);
    pack_k_nibbles(codes, dst + 16);
}

static void encode_q5_k(const struct block *block, uint8_t *dst)
{
    uint8_t codes[256];
    choose_k_codes(block, 31, dst, codes);
    memset(dst + 16, 0, 32);
    for (int i = 0; i < 256; i++)
        dst[16 + i % 32] |= (uint8_t)((codes[i] >> 4) << (i / 32));
    pack_k_nibbles(codes, dst + 48);
}

/* The best signed 8-bit multiple of d near the wanted scale. */
static int choose_multiple(const struct fit_run *run, float wanted, float d)
{
    int nearest = nearest_multiple(wanted, d, -127, 126), best = nearest;
    float best_error = INFINITY;
    for (int tried = nearest - 1; tried <= nearest + 1; tried++) {
        float error = fit_error(run, (struct fit_levels){ .scale = d * (float)tried });
        if (error < best_error) {
            best_error = error;
            best = tried;
        }
    }
    return best;
}

static void encode_q6_k(const struct block *block, uint8_t *dst)
{
    float wanted[16], extreme = 0;
    for (int j = 0; j < 16; j++) {
        struct fit_run run = run_of(block, j, 16, -32, 31);
        wanted[j] = fit_scale(&run);
        extreme = fabsf(wanted[j]) > fabsf(extreme) ? wanted[j] : extreme;
    }
    float d = store_half(dst + 208, extreme / -128);
    struct fit_levels levels[16];
    for (int j = 0; j < 16; j++) {
        struct fit_run run = run_of(block, j, 16, -32, 31);
        int multiple = choose_multiple(&run, wanted[j], d);
        dst[192 + j] = (uint8_t)multiple;
        levels[j] = (struct fit_levels){ .scale = d * (float)multiple };
    }
    uint8_t codes[256];
    round_block(block, run_of(block, 0, 16, -32, 31), 16, levels, codes);
    for (int half = 0; half < 2; half++)
        pack_nibbles(codes + 128 * half, codes + 128 * half + 64, 64, dst + 64 * half);
    memset(dst + 128, 0, 64);
    for (int i = 0; i < 256; i++)
        dst[128 + i / 128 * 32 + i % 32] |= (uint8_t)((codes[i] >> 4) << (i / 32 % 4 * 2));
}

static void (*const encoders[QUANT_COUNT])(const struct block *block, uint8_t *dst) = {
    [QUANT_Q4_0] = encode_q4_0, [QUANT_Q5_0] = encode_q5_0, [QUANT_Q8_0] = encode_q8_0,
    [QUANT_Q4_K] = encode_q4_k, [QUANT_Q5_K] = encode_q5_k, [QUANT_Q6_K] = encode_q6_k,
};

/* Only ratios matter. They are bounded, so that no value is clipped freely for being deemed unimportant. */
static void weigh(struct block *block, const float *importance, uint32_t n_values)
{
    float most = FLT_MIN;
    for (uint32_t i = 0; importance && i < n_values; i++)
        most = importance[i] > most ? importance[i] : most;
    for (uint32_t i = 0; i < n_values; i++)
        block->weight[i] = importance ? importance[i] / most + 1e-4f : 1;
}

static void encode_blocks(enum quant_type type, const float *src, const float *importance, uint8_t *dst,
                          size_t n_values)
{
    const struct quant_info *info = quant_info(type);
    struct block block = { .feedback = NULL };
    for (size_t done = 0; done < n_values; done += info->block_values, dst += info->block_bytes) {
        block.x = src + done;
        weigh(&block, importance ? importance + done : NULL, info->block_values);
        encoders[type](&block, dst);
    }
}

void quant_encode_block(enum quant_type type, float *values, const float *importance,
                        const struct quant_feedback *feedback, void *dst)
{
    float x[QUANT_MAX_BLOCK_VALUES];
    uint32_t n_values = quant_info(type)->block_values;
    struct block block = { .x = x, .feedback = feedback, .ranked = values };
    for (uint32_t rank = 0; rank < n_values; rank++)
        x[feedback->order[rank]] = values[rank];
    weigh(&block, importance, n_values);
    encoders[type](&block, dst);
}

bool quant_can_encode(enum quant_type type)
{
    const struct quant_info *info = quant_info(type);
    return info && (info->block_values == 1 || encoders[type]);
}

void quant_encode(enum quant_type type, const float *src, const float *importance, void *dst, size_t n_values)
{
    assert(quant_can_encode(type));
    uint8_t *bytes = dst;
    switch (type) {
    case QUANT_F32:
        memcpy(dst, src, n_values * sizeof *src);
        break;
    case QUANT_F16:
        for (size_t i = 0; i < n_values; i++)
            store_half(bytes + 2 * i, src[i]);
        break;
    case QUANT_BF16:
        for (size_t i = 0; i < n_values; i++) {
            uint16_t bfloat = bfloat_from_float(src[i]);
            memcpy(bytes + 2 * i, &bfloat, sizeof bfloat);
        }
        break;
    default:
        encode_blocks(type, src, importance, bytes, n_values);
    }
}
