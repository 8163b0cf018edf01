/* Tensor types: their sizes, and scalar decoding and encoding. */
#ifndef SLM_QUANT_QUANT_H
#define SLM_QUANT_QUANT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The values are GGUF's type ids. */
enum quant_type {
    QUANT_F32 = 0,
    QUANT_F16 = 1,
    QUANT_Q4_0 = 2,
    QUANT_Q4_1 = 3,
    QUANT_Q5_0 = 6,
    QUANT_Q5_1 = 7,
    QUANT_Q8_0 = 8,
    QUANT_Q2_K = 10,
    QUANT_Q3_K = 11,
    QUANT_Q4_K = 12,
    QUANT_Q5_K = 13,
    QUANT_Q6_K = 14,
    QUANT_IQ4_NL = 20,
    QUANT_IQ4_XS = 23,
    QUANT_BF16 = 30,
    QUANT_COUNT
};

struct quant_info {
    const char *name;      /* "Q4_K" */
    uint32_t block_values; /* 1 for the float types, else 32 or 256 */
    uint32_t block_bytes;
};

/* NULL for an id that we do not run. */
const struct quant_info *quant_info(uint32_t type_id);
/* The name of any id that GGUF defines, supported or not, else "unknown". */
const char *quant_name(uint32_t type_id);
/* n_values is a multiple of the type's block, here and below. */
size_t quant_row_bytes(enum quant_type type, size_t n_values);

#define QUANT_GROUP_VALUES 32
#define QUANT_MAX_BLOCK_VALUES 256
/* What the IQ4 types' nibbles stand for. */
#define QUANT_IQ4_LEVELS                                                                                     \
    {                                                                                                        \
        -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113                             \
    }

/* The form that every block type reduces to: value i is scale[i / 16] * q[i] + offset[i / 16]. */
struct quant_group {
    int8_t q[QUANT_GROUP_VALUES];
    float scale[2], offset[2];
};

/* For block types only. src needs no alignment, here and below. */
void quant_unpack(enum quant_type type, const void *src, struct quant_group *dst, size_t n_values);
void quant_decode(enum quant_type type, const void *src, float *dst, size_t n_values);

bool quant_can_encode(enum quant_type type);
/* src is finite. `importance` is NULL, or one non-negative weight of the squared error per value. */
void quant_encode(enum quant_type type, const float *src, const float *importance, void *dst,
                  size_t n_values);

#endif
