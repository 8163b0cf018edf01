/* Writing a position into a page of the cache, and reading it back one element at a time. */
#include "kernels/kv_head.h"

#include <math.h>

#include "base/half.h"
#include "kernels/kernels.h"

#define GROUP QUANT_GROUP_VALUES

static uint8_t *block_start(struct kv_head head, enum kv_block block)
{
    return head.data + block * kv_block_bytes(head.type, head.size);
}

static uint16_t *scale_of(struct kv_head head, enum kv_block block, size_t slot, size_t i)
{
    return (uint16_t *)(block_start(head, block) + kv_scale_offset(head.size, slot, i));
}

/* Returns the scale, as F16. */
static uint16_t round_to_bytes(int8_t *dst, size_t stride, const float *x, size_t n)
{
    float largest = 0;
    for (size_t i = 0; i < n; i++)
        largest = fabsf(x[i]) > largest ? fabsf(x[i]) : largest;
    uint16_t scale = half_from_float(fminf(largest, HALF_MAX) / 127);
    float inverse = scale ? 1 / half_to_float(scale) : 0;
    for (size_t i = 0; i < n; i++) {
        float value = x[i] * inverse;
        dst[i * stride] = (int8_t)lrintf(value > 127 ? 127 : value > -127 ? value : -127);
    }
    return scale;
}

void kv_head_store(struct kv_head head, enum kv_block block, size_t slot, const float *x,
                   const struct kernels *kernels)
{
    uint8_t *start = block_start(head, block);
    size_t stride = kv_element_index(head.size, block, 0, 1);
    for (size_t i = 0; i < head.size; i += GROUP) {
        size_t n = min_size(head.size - i, GROUP), at = kv_element_index(head.size, block, slot, i);
        if (head.type == QUANT_Q8_0) {
            *scale_of(head, block, slot, i) = round_to_bytes((int8_t *)start + at, stride, x + i, n);
        } else if (block == KV_VALUES) {
            kernels->to_half((uint16_t *)start + at, x + i, n);
        } else {
            uint16_t halves[GROUP];
            kernels->to_half(halves, x + i, n);
            for (size_t j = 0; j < n; j++)
                ((uint16_t *)start)[at + j * stride] = halves[j];
        }
    }
}

float kv_head_read(struct kv_head head, enum kv_block block, size_t slot, size_t i)
{
    const uint8_t *start = block_start(head, block);
    size_t at = kv_element_index(head.size, block, slot, i);
    if (head.type == QUANT_F16)
        return half_to_float(((const uint16_t *)start)[at]);
    return (float)(int8_t)start[at] * half_to_float(*scale_of(head, block, slot, i));
}
