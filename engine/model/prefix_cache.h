/* The prefix cache: which pages of the KV pool hold which prompts. It holds no page itself, so it is never in
 * the way of a sequence. Only tokens that were computed as a prompt belong in it: generated ones take other
 * kernels, and a hit on them would change the answer.
 *
 * A model with a recurrent state can go on only from where a snapshot of that was saved. The cache has a pool
 * of them. */
#ifndef SLM_MODEL_PREFIX_CACHE_H
#define SLM_MODEL_PREFIX_CACHE_H

#include "base/arena.h"
#include "model/kv.h"

struct prefix_node;
struct snapshot;

/* Whose prompt it is. It may reuse what its owner computed, and what anybody did of its first n_shared ids.
 */
struct prefix_key {
    uint64_t owner;
    uint32_t n_shared;
    uint64_t
        adapter; /* the digest of the one that changes its keys and values, or 0; nothing else is reused */
};

struct prefix_cache {
    const struct model *model;
    struct kv_pool *pool;
    struct prefix_node *nodes; /* [max_nodes]; the first is the root */
    size_t n_nodes, max_nodes;
    struct snapshot *snapshots;
    size_t n_snapshots;
    uint64_t clock;
    struct kv_prefix found;
    uint32_t
        n_paged; /* of the ids last looked for: those whose pages are there, with or without a snapshot */
};

/* Takes the buffers from `arena`, for a pool of that shape. `pool` is NULL while the arena only measures. */
void prefix_cache_lay_out(struct prefix_cache *cache, const struct model *model, const struct kv_shape *shape,
                          struct kv_pool *pool, struct arena *arena);
/* The longest prefix of `ids` that a sequence can go on from. Valid until the pool or the cache is used. */
const struct kv_prefix *prefix_cache_find(struct prefix_cache *cache, struct prefix_key key,
                                          const int32_t *ids, uint32_t n_ids);
/* Records that the pages of `view` hold `ids`, as far as the sequence still has them. */
void prefix_cache_add(struct prefix_cache *cache, struct prefix_key key, const int32_t *ids, uint32_t n_ids,
                      const struct kv_view *view);
/* After that, for the same ids: saves the view's recurrent state, if there is room. Snapshots that lie within
 * their key's n_shared have the first claim to that. */
void prefix_cache_save(struct prefix_cache *cache, struct prefix_key key, const int32_t *ids,
                       const struct kv_view *view);
/* How many of the first n_ids a prompt can take from another. */
uint32_t prefix_cache_overlap(struct prefix_key key, const int32_t *ids, struct prefix_key other_key,
                              const int32_t *other_ids, uint32_t n_ids);

#endif
