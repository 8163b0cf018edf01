/* The KV cache: a pool of reference-counted pages of KV_PAGE_TOKENS positions, and the sequences that draw
 * on it. A sequence is promised its pages when it opens, and takes each only when a pass needs it. */
#ifndef SLM_MODEL_KV_H
#define SLM_MODEL_KV_H

#include "model/forward.h"

struct kv_shape {
    uint32_t context;     /* the most positions of one sequence */
    uint32_t n_sequences; /* the most that are open together */
    size_t n_pages[KV_KINDS];
};

struct kv_pool;
struct kv_sequence;

/* A pool that holds one full context, and any n_sequences or fewer whose lengths, each rounded up to whole
 * pages, add up to n_shared_pages. With 0 it is the smallest that works. It is never larger than n_sequences
 * full contexts can use. */
struct kv_shape kv_shape_for(const struct model *model, uint32_t context, uint32_t n_sequences,
                             size_t n_shared_pages);
/* For the memory plan: all that kv_pool_new allocates. */
uint64_t kv_pool_bytes(const struct model *model, const struct kv_shape *shape);
int kv_pool_new(struct kv_pool **out, const struct model *model, const struct kv_shape *shape,
                struct error *err);
void kv_pool_free(struct kv_pool *pool);
/* Of the pages that hold positions now. */
uint64_t kv_used_bytes(const struct kv_pool *pool);

/* A page returns to the pool when its last holder lets go, and is the first to be handed out again. */
void kv_page_retain(struct kv_pool *pool, enum kv_kind kind, const uint8_t *page);
void kv_page_release(struct kv_pool *pool, enum kv_kind kind, const uint8_t *page);

/* Reserves what n_positions need, from 1 to the context. NULL if there is no room until another closes. */
struct kv_sequence *kv_sequence_open(struct kv_pool *pool, uint32_t n_positions);
void kv_sequence_close(struct kv_sequence *sequence);
/* Readies the pages for a span of at most FORWARD_MAX_TOKENS, and releases the sliding pages that lie behind
 * its window. Only a model without a window may go back to an earlier position. Cannot fail. */
const struct kv_view *kv_sequence_prepare(struct kv_sequence *sequence, uint32_t first_position,
                                          uint32_t n_tokens);

#endif
