/* How one head's keys and values lie in a page of the cache: a block of keys, transposed, as
 * [head_size][KV_HEAD_TOKENS], and then a block of values, as [KV_HEAD_TOKENS][head_size].
 *
 * The type is F16, or Q8_0. For that the elements are signed bytes, and each block ends with an F16 scale for
 * every 32 elements of a position, as [groups][KV_HEAD_TOKENS]. A position never depends on its neighbours.
 */
#ifndef SLM_KERNELS_KV_HEAD_H
#define SLM_KERNELS_KV_HEAD_H

#include "base/util.h"
#include "quant/quant.h"

#define KV_HEAD_TOKENS 32

enum kv_block { KV_KEYS, KV_VALUES };

/* Both are for element i of the position `slot`, within a block. */
static inline size_t kv_element_index(size_t head_size, enum kv_block block, size_t slot, size_t i)
{
    return block == KV_KEYS ? i * KV_HEAD_TOKENS + slot : slot * head_size + i;
}

static inline size_t kv_scale_offset(size_t head_size, size_t slot, size_t i)
{
    return head_size * KV_HEAD_TOKENS + 2 * (i / QUANT_GROUP_VALUES * KV_HEAD_TOKENS + slot);
}

static inline size_t kv_block_bytes(enum quant_type type, size_t head_size)
{
    if (type == QUANT_F16)
        return 2 * head_size * KV_HEAD_TOKENS;
    return (head_size + 2 * div_up(head_size, QUANT_GROUP_VALUES)) * KV_HEAD_TOKENS;
}

struct kv_head {
    uint8_t *data; /* aligned to 2 */
    enum quant_type type;
    size_t size;
};

struct kernels;

/* `slot` is a position within the page. Values beyond the range of F16 saturate. */
void kv_head_store(struct kv_head head, enum kv_block block, size_t slot, const float *x,
                   const struct kernels *kernels);
float kv_head_read(struct kv_head head, enum kv_block block, size_t slot, size_t i);

#endif
