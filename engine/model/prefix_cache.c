/* The prefix cache is a tree with a node per page. The pool evicts pages as it needs them and tells nobody:
 * a node has only tickets, and gets new ones when its ids are computed again. Each owner has nodes of its
 * own, even for equal ids, except for the pages that lie wholly within a key's n_shared. */
#include "model/prefix_cache.h"

#include <assert.h>
#include <string.h>

#include "base/util.h"

struct prefix_node {
    struct prefix_node *parent, *first_child, *next_sibling;
    struct kv_ticket tickets[KV_KINDS];
    uint64_t used_at; /* by the cache's clock; never before that of a child */
    uint64_t owner;   /* who computed it first */
    uint64_t adapter;
    bool is_shared; /* all who may share this page go through this node, and not through an equal one */
    uint32_t n_ids; /* only a node with a whole page has children */
    int32_t ids[KV_PAGE_TOKENS];
};

/* It is of use while the tree has the pages of its ids. Whoever computed those, their bits are the same. */
struct snapshot {
    struct prefix_key key; /* of the request that saved it */
    uint32_t n_ids;        /* 0: free */
    uint64_t used_at;
    int32_t *ids;
    float *values;
};

void prefix_cache_lay_out(struct prefix_cache *cache, const struct model *model, const struct kv_shape *shape,
                          struct kv_pool *pool, struct arena *arena)
{
    /* Beside a node for every page, a path of nodes whose sliding pages are gone. */
    size_t n_context_pages = div_up(shape->context, KV_PAGE_TOKENS);
    size_t max_nodes = 1 + max_size(shape->n_pages[KV_FULL], shape->n_pages[KV_SLIDING]) + n_context_pages;
    *cache = (struct prefix_cache){ .model = model, .pool = pool, .n_nodes = 1, .max_nodes = max_nodes };
    cache->nodes = arena_take(arena, max_nodes * sizeof *cache->nodes);
    for (enum kv_kind kind = 0; kind < KV_KINDS; kind++)
        cache->found.pages[kind] = arena_take(arena, n_context_pages * sizeof(uint8_t *));
    cache->n_snapshots = shape->n_snapshots;
    cache->snapshots = arena_take(arena, shape->n_snapshots * sizeof *cache->snapshots);
    for (size_t i = 0; i < shape->n_snapshots; i++) {
        struct snapshot snapshot = { .ids = arena_take(arena, shape->context * sizeof *snapshot.ids) };
        snapshot.values = arena_take(arena, recurrent_snapshot_bytes(model));
        if (cache->snapshots)
            cache->snapshots[i] = snapshot;
    }
}

static uint32_t count_equal(const int32_t *a, const int32_t *b, uint32_t n_ids)
{
    uint32_t n_equal = 0;
    while (n_equal < n_ids && a[n_equal] == b[n_equal])
        n_equal++;
    return n_equal;
}

/* How many of the n_ids from position `at` on the key may take from that owner. */
static uint32_t allowed(struct prefix_key key, uint64_t owner, uint32_t at, uint32_t n_ids)
{
    return owner == key.owner ? n_ids : min_size(n_ids, key.n_shared > at ? key.n_shared - at : 0);
}

uint32_t prefix_cache_overlap(struct prefix_key key, const int32_t *ids, struct prefix_key other_key,
                              const int32_t *other_ids, uint32_t n_ids)
{
    if (key.adapter != other_key.adapter)
        return 0;
    return count_equal(ids, other_ids, allowed(key, other_key.owner, 0, n_ids));
}

/* `ids` are the n_ids of a prompt from position `at` on. */
static uint32_t count_matching(const struct prefix_node *node, struct prefix_key key, uint32_t at,
                               const int32_t *ids, uint32_t n_ids)
{
    if (key.adapter != node->adapter)
        return 0;
    return count_equal(node->ids, ids, allowed(key, node->owner, at, min_size(node->n_ids, n_ids)));
}

/* Of two nodes that match, whether the first is the one to go on from. */
static bool is_better(const struct prefix_node *node, const struct prefix_node *best)
{
    return !best || node->n_ids > best->n_ids || (node->is_shared && !best->is_shared);
}

static bool lacks(const struct prefix_cache *cache, const struct prefix_node *node, enum kv_kind kind)
{
    return cache->model->page_bytes[kind] > 0 && !kv_page_find(cache->pool, kind, node->tickets[kind]);
}

static bool is_complete(const struct prefix_cache *cache, const struct prefix_node *node)
{
    return !lacks(cache, node, KV_FULL) && !lacks(cache, node, KV_SLIDING);
}

static void note_pages(struct prefix_cache *cache, const struct prefix_node *node, size_t entry)
{
    for (enum kv_kind kind = 0; kind < KV_KINDS; kind++)
        cache->found.pages[kind][entry] = kv_page_find(cache->pool, kind, node->tickets[kind]);
}

/* Notes the pages of the longest prefix that has them, and returns its length. */
static uint32_t find_pages(struct prefix_cache *cache, struct prefix_key key, const int32_t *ids,
                           uint32_t n_ids)
{
    const struct prefix_node *parent = cache->nodes, *last = NULL;
    uint32_t n_found = 0;
    size_t first_sliding = 0; /* the path has every sliding page from this one on */
    for (uint32_t at = 0; parent && at < n_ids; at += KV_PAGE_TOKENS) {
        const struct prefix_node *whole = NULL;
        for (const struct prefix_node *node = parent->first_child; node; node = node->next_sibling) {
            uint32_t n_matching = count_matching(node, key, at, ids + at, n_ids - at);
            uint32_t end = at + n_matching;
            if (end > max_size(n_found, at) && is_complete(cache, node) &&
                kv_first_page(cache->model, KV_SLIDING, end) >= first_sliding) {
                n_found = end;
                last = node;
            }
            if (n_matching == KV_PAGE_TOKENS && !lacks(cache, node, KV_FULL) && is_better(node, whole))
                whole = node;
        }
        if (whole)
            note_pages(cache, whole, at / KV_PAGE_TOKENS);
        if (whole && lacks(cache, whole, KV_SLIDING))
            first_sliding = at / KV_PAGE_TOKENS + 1;
        parent = whole;
    }
    if (last)
        note_pages(cache, last, (n_found - 1) / KV_PAGE_TOKENS);
    return n_found;
}

/* The longest that the key may take, of at most n_ids; or NULL. */
static struct snapshot *find_snapshot(const struct prefix_cache *cache, struct prefix_key key,
                                      const int32_t *ids, uint32_t n_ids)
{
    struct snapshot *best = NULL;
    for (struct snapshot *s = cache->snapshots; s < cache->snapshots + cache->n_snapshots; s++)
        if (s->n_ids > (best ? best->n_ids : 0) && s->n_ids <= n_ids &&
            prefix_cache_overlap(key, ids, s->key, s->ids, s->n_ids) == s->n_ids)
            best = s;
    return best;
}

const struct kv_prefix *prefix_cache_find(struct prefix_cache *cache, struct prefix_key key,
                                          const int32_t *ids, uint32_t n_ids)
{
    cache->n_paged = find_pages(cache, key, ids, n_ids);
    cache->found.n_positions = cache->n_snapshots ? 0 : cache->n_paged;
    cache->found.snapshot = NULL;
    /* A shorter prefix needs other sliding pages, which may be gone. */
    struct snapshot *snapshot = find_snapshot(cache, key, ids, cache->n_paged);
    while (snapshot && find_pages(cache, key, ids, snapshot->n_ids) < snapshot->n_ids)
        snapshot = find_snapshot(cache, key, ids, snapshot->n_ids - 1);
    if (snapshot) {
        snapshot->used_at = ++cache->clock;
        cache->found.n_positions = snapshot->n_ids;
        cache->found.snapshot = snapshot->values;
    }
    return &cache->found;
}

/* Takes the least recently used leaf out of the tree. The path in use is shorter than the tree is large. */
static struct prefix_node *recycle_node(struct prefix_cache *cache)
{
    struct prefix_node *oldest = NULL;
    for (struct prefix_node *node = cache->nodes + 1; node < cache->nodes + cache->n_nodes; node++)
        if (!node->first_child && (!oldest || node->used_at < oldest->used_at))
            oldest = node;
    assert(oldest && oldest->used_at < cache->clock);
    struct prefix_node **link = &oldest->parent->first_child;
    while (*link != oldest)
        link = &(*link)->next_sibling;
    *link = oldest->next_sibling;
    for (enum kv_kind kind = 0; kind < KV_KINDS; kind++)
        kv_page_forget(cache->pool, kind, oldest->tickets[kind]);
    return oldest;
}

/* The child for a page of ids: one that has them, or only their start, or else a new one. Another
 * owner's must be whole, since that owner would see what is added to it. */
static struct prefix_node *child_for(struct prefix_cache *cache, struct prefix_node *parent,
                                     struct prefix_key key, uint32_t at, const int32_t *ids, uint32_t n_ids)
{
    struct prefix_node *best = NULL;
    for (struct prefix_node *node = parent->first_child; node; node = node->next_sibling)
        if (count_matching(node, key, at, ids, n_ids) ==
                (node->owner == key.owner ? node->n_ids : KV_PAGE_TOKENS) &&
            is_better(node, best))
            best = node;
    if (best)
        return best;
    best = cache->n_nodes < cache->max_nodes ? &cache->nodes[cache->n_nodes++] : recycle_node(cache);
    *best = (struct prefix_node){
        .parent = parent, .next_sibling = parent->first_child, .owner = key.owner, .adapter = key.adapter
    };
    parent->first_child = best;
    return best;
}

/* A page that the sequence holds replaces an equal one, which is idle or older. */
static void fill_node(struct prefix_cache *cache, struct prefix_node *node, const int32_t *ids,
                      uint32_t n_ids, const struct kv_view *view, size_t entry)
{
    for (enum kv_kind kind = 0; kind < KV_KINDS; kind++) {
        uint8_t *page = view->pages[kind][entry];
        if (page || n_ids > node->n_ids)
            kv_page_forget(cache->pool, kind, node->tickets[kind]);
        if (page)
            node->tickets[kind] = kv_page_keep(cache->pool, kind, page);
    }
    memcpy(node->ids, ids, n_ids * sizeof *ids);
    node->n_ids = n_ids;
    node->used_at = cache->clock;
}

void prefix_cache_add(struct prefix_cache *cache, struct prefix_key key, const int32_t *ids, uint32_t n_ids,
                      const struct kv_view *view)
{
    struct prefix_node *node = cache->nodes;
    cache->clock++;
    for (uint32_t at = 0; at < n_ids; at += KV_PAGE_TOKENS) {
        uint32_t n_in_page = min_size(n_ids - at, KV_PAGE_TOKENS);
        node = child_for(cache, node, key, at, ids + at, n_in_page);
        node->is_shared |= n_in_page == KV_PAGE_TOKENS && at + KV_PAGE_TOKENS <= key.n_shared;
        fill_node(cache, node, ids + at, n_in_page, view, at / KV_PAGE_TOKENS);
    }
}

/* One that is of no use, or else the least recently used private one. Shared ones go to make room for each
 * other, and where they leave less than a quarter of the pool. NULL if there is no room. */
static struct snapshot *vacate_snapshot(struct prefix_cache *cache, bool for_shared)
{
    struct snapshot *oldest_shared = NULL, *oldest_private = NULL;
    size_t n_private = 0;
    for (struct snapshot *s = cache->snapshots; s < cache->snapshots + cache->n_snapshots; s++) {
        if (s->n_ids == 0 || find_pages(cache, s->key, s->ids, s->n_ids) < s->n_ids)
            return s;
        bool is_shared = s->n_ids <= s->key.n_shared;
        struct snapshot **oldest = is_shared ? &oldest_shared : &oldest_private;
        if (!*oldest || s->used_at < (*oldest)->used_at)
            *oldest = s;
        n_private += !is_shared;
    }
    return n_private < cache->n_snapshots / 4 || (for_shared && n_private == 0) ? oldest_shared
                                                                                : oldest_private;
}

void prefix_cache_save(struct prefix_cache *cache, struct prefix_key key, const int32_t *ids,
                       const struct kv_view *view)
{
    uint32_t n_ids = view->state->position;
    const struct snapshot *equal = find_snapshot(cache, key, ids, n_ids);
    if (equal && equal->n_ids == n_ids)
        return;
    struct snapshot *snapshot = vacate_snapshot(cache, n_ids <= key.n_shared);
    if (!snapshot)
        return;
    snapshot->key = key;
    snapshot->n_ids = n_ids;
    snapshot->used_at = ++cache->clock;
    memcpy(snapshot->ids, ids, n_ids * sizeof *ids);
    recurrent_save(cache->model, view->state, snapshot->values);
}
