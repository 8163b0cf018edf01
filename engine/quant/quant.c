/* The table of tensor types, and decoding to float. */
#include "quant/quant.h"

#include "base/half.h"
#include "base/util.h"

/* Every id that GGUF defines. Those without a block size are here to be named in a refusal. */
static const struct quant_info types[] = {
    [QUANT_F32] = { "F32", 1, 4 },
    [QUANT_F16] = { "F16", 1, 2 },
    [QUANT_BF16] = { "BF16", 1, 2 },
    [QUANT_Q4_0] = { "Q4_0", 32, 18 },
    [QUANT_Q4_1] = { "Q4_1", 32, 20 },
    [QUANT_Q5_0] = { "Q5_0", 32, 22 },
    [QUANT_Q5_1] = { "Q5_1", 32, 24 },
    [QUANT_Q8_0] = { "Q8_0", 32, 34 },
    [QUANT_IQ4_NL] = { "IQ4_NL", 32, 18 },
    [QUANT_Q2_K] = { "Q2_K", 256, 84 },
    [QUANT_Q3_K] = { "Q3_K", 256, 110 },
    [QUANT_Q4_K] = { "Q4_K", 256, 144 },
    [QUANT_Q5_K] = { "Q5_K", 256, 176 },
    [QUANT_Q6_K] = { "Q6_K", 256, 210 },
    [QUANT_IQ4_XS] = { "IQ4_XS", 256, 136 },
    [9] = { .name = "Q8_1" },
    [15] = { .name = "Q8_K" },
    [16] = { .name = "IQ2_XXS" },
    [17] = { .name = "IQ2_XS" },
    [18] = { .name = "IQ3_XXS" },
    [19] = { .name = "IQ1_S" },
    [21] = { .name = "IQ3_S" },
    [22] = { .name = "IQ2_S" },
    [24] = { .name = "I8" },
    [25] = { .name = "I16" },
    [26] = { .name = "I32" },
    [27] = { .name = "I64" },
    [28] = { .name = "F64" },
    [29] = { .name = "IQ1_M" },
    [31] = { .name = "Q4_0_4_4" },
    [32] = { .name = "Q4_0_4_8" },
    [33] = { .name = "Q4_0_8_8" },
    [34] = { .name = "TQ1_0" },
    [35] = { .name = "TQ2_0" },
    [39] = { .name = "MXFP4" },
    [40] = { .name = "NVFP4" },
    [41] = { .name = "Q1_0" },
    [42] = { .name = "Q2_0" },
};

const struct quant_info *quant_info(uint32_t type_id)
{
    return type_id < COUNT_OF(types) && types[type_id].block_values ? &types[type_id] : NULL;
}

const char *quant_name(uint32_t type_id)
{
    return type_id < COUNT_OF(types) && types[type_id].name ? types[type_id].name : "unknown";
}

size_t quant_row_bytes(enum quant_type type, size_t n_values)
{
    return n_values / types[type].block_values * types[type].block_bytes;
}

static void decode_group(const struct quant_group *restrict group, float *restrict dst)
{
    for (int half = 0; half < 2; half++)
        for (int i = 0; i < 16; i++)
            dst[16 * half + i] = group->scale[half] * group->q[16 * half + i] + group->offset[half];
}

static void decode_blocks(enum quant_type type, const uint8_t *src, float *dst, size_t n_values)
{
    struct quant_group groups[QUANT_MAX_BLOCK_VALUES / QUANT_GROUP_VALUES];
    for (size_t done = 0; done < n_values; done += QUANT_MAX_BLOCK_VALUES) {
        size_t n = min_size(n_values - done, QUANT_MAX_BLOCK_VALUES);
        quant_unpack(type, src + quant_row_bytes(type, done), groups, n);
        for (size_t g = 0; g < n / QUANT_GROUP_VALUES; g++)
            decode_group(&groups[g], dst + done + g * QUANT_GROUP_VALUES);
    }
}

void quant_decode(enum quant_type type, const void *src, float *dst, size_t n_values)
{
    const uint8_t *bytes = src;
    switch (type) {
    case QUANT_F32:
        memcpy(dst, src, n_values * sizeof *dst);
        break;
    case QUANT_F16:
        for (size_t i = 0; i < n_values; i++)
            dst[i] = half_to_float(load_u16(bytes + 2 * i));
        break;
    case QUANT_BF16:
#pragma omp simd
        for (size_t i = 0; i < n_values; i++)
            dst[i] = bfloat_to_float(load_u16(bytes + 2 * i));
        break;
    default:
        decode_blocks(type, bytes, dst, n_values);
    }
}
