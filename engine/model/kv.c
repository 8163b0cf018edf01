/* The KV pool: free lists, reservations and page tables. */
#include "model/kv.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/util.h"

/* All pages of one kind. */
struct page_store {
    uint8_t *pages; /* [n_pages][page_bytes] */
    size_t page_bytes, n_pages;
    uint32_t *n_holders; /* [n_pages] */
    uint32_t *free;      /* a stack, so that light use keeps touching the same few pages */
    size_t n_free;
    size_t n_promised; /* of the free ones, to open sequences */
};

/* The entries [begin, end) of a page table are held. */
struct holding {
    size_t begin, end;
    size_t n_reserved; /* the most that are held at once; the rest of them is promised */
};

struct kv_sequence {
    struct kv_pool *pool; /* NULL while closed */
    struct kv_view view;
    struct holding holdings[KV_KINDS];
};

struct kv_pool {
    const struct model *model;
    struct kv_shape shape;
    struct arena arena;
    struct page_store stores[KV_KINDS];
    struct kv_sequence *sequences; /* [shape.n_sequences] */
};

/* The most pages of a kind that a sequence of n_positions holds at once. */
static size_t pages_needed(const struct model *model, enum kv_kind kind, uint32_t n_positions)
{
    if (model->page_bytes[kind] == 0)
        return 0;
    size_t n_pages = div_up(n_positions, KV_PAGE_TOKENS);
    if (kind == KV_FULL)
        return n_pages;
    /* A batch and the window before it, which at worst starts at the last position of a page. */
    size_t n_seen = (size_t)model->window - 1 + FORWARD_MAX_TOKENS;
    return min_size(n_pages, 1 + div_up(n_seen - 1, KV_PAGE_TOKENS));
}

struct kv_shape kv_shape_for(const struct model *model, uint32_t context, uint32_t n_sequences,
                             size_t n_shared_pages)
{
    struct kv_shape shape = { .context = context, .n_sequences = n_sequences };
    for (enum kv_kind kind = 0; kind < KV_KINDS; kind++) {
        size_t n_each = pages_needed(model, kind, context);
        shape.n_pages[kind] = max_size(n_each, min_size(n_shared_pages, n_each * n_sequences));
    }
    return shape;
}

static size_t conv_bytes(const struct model *model)
{
    return (size_t)model->n_conv_layers * CONV_HISTORY * model->n_embd * sizeof(float);
}

static void lay_out(struct kv_pool *pool, struct arena *arena)
{
    const struct kv_shape *shape = &pool->shape;
    pool->sequences = arena_take(arena, shape->n_sequences * sizeof *pool->sequences);
    for (size_t i = 0; i < shape->n_sequences; i++) {
        struct kv_view view = { .conv_inputs = arena_take(arena, conv_bytes(pool->model)) };
        for (enum kv_kind kind = 0; kind < KV_KINDS; kind++)
            view.pages[kind] = arena_take(arena, div_up(shape->context, KV_PAGE_TOKENS) * sizeof(uint8_t *));
        if (pool->sequences)
            pool->sequences[i].view = view;
    }
    for (enum kv_kind kind = 0; kind < KV_KINDS; kind++) {
        struct page_store *store = &pool->stores[kind];
        store->page_bytes = pool->model->page_bytes[kind];
        store->n_pages = shape->n_pages[kind];
        store->n_holders = arena_take(arena, store->n_pages * sizeof *store->n_holders);
        store->free = arena_take(arena, store->n_pages * sizeof *store->free);
        store->pages = arena_take(arena, store->n_pages * store->page_bytes);
    }
}

uint64_t kv_pool_bytes(const struct model *model, const struct kv_shape *shape)
{
    struct kv_pool pool = { .model = model, .shape = *shape };
    lay_out(&pool, &pool.arena);
    return pool.arena.used_bytes;
}

int kv_pool_new(struct kv_pool **out, const struct model *model, const struct kv_shape *shape,
                struct error *err)
{
    struct kv_pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return error_set(err, ERR_MEMORY, "out of memory for the KV pool");
    pool->model = model;
    pool->shape = *shape;
    if (arena_open(&pool->arena, kv_pool_bytes(model, shape), err) < 0) {
        free(pool);
        return error_prefix(err, "KV pool");
    }
    lay_out(pool, &pool->arena);
    for (struct page_store *store = pool->stores; store < pool->stores + KV_KINDS; store++)
        for (size_t i = store->n_pages; i-- > 0;)
            store->free[store->n_free++] = i;
    *out = pool;
    return 0;
}

void kv_pool_free(struct kv_pool *pool)
{
    if (pool)
        arena_close(&pool->arena);
    free(pool);
}

uint64_t kv_used_bytes(const struct kv_pool *pool)
{
    uint64_t n_bytes = 0;
    for (const struct page_store *store = pool->stores; store < pool->stores + KV_KINDS; store++)
        n_bytes += (store->n_pages - store->n_free) * store->page_bytes;
    return n_bytes;
}

static size_t page_index(const struct page_store *store, const uint8_t *page)
{
    size_t index = (size_t)(page - store->pages) / store->page_bytes;
    assert(index < store->n_pages && store->n_holders[index] > 0);
    return index;
}

void kv_page_retain(struct kv_pool *pool, enum kv_kind kind, const uint8_t *page)
{
    struct page_store *store = &pool->stores[kind];
    store->n_holders[page_index(store, page)]++;
}

void kv_page_release(struct kv_pool *pool, enum kv_kind kind, const uint8_t *page)
{
    struct page_store *store = &pool->stores[kind];
    size_t index = page_index(store, page);
    if (--store->n_holders[index] == 0)
        store->free[store->n_free++] = index;
}

/* Redeems a promise. */
static uint8_t *take_page(struct page_store *store)
{
    assert(store->n_promised > 0 && store->n_free > 0);
    store->n_promised--;
    size_t index = store->free[--store->n_free];
    store->n_holders[index] = 1;
    return store->pages + index * store->page_bytes;
}

/* Trades a held page for the promise of another. */
static void give_back(struct kv_sequence *sequence, enum kv_kind kind, size_t entry)
{
    kv_page_release(sequence->pool, kind, sequence->view.pages[kind][entry]);
    sequence->view.pages[kind][entry] = NULL;
    sequence->pool->stores[kind].n_promised++;
}

static bool has_room(const struct kv_pool *pool, uint32_t n_positions)
{
    for (enum kv_kind kind = 0; kind < KV_KINDS; kind++) {
        const struct page_store *store = &pool->stores[kind];
        if (store->n_promised + pages_needed(pool->model, kind, n_positions) > store->n_free)
            return false;
    }
    return true;
}

struct kv_sequence *kv_sequence_open(struct kv_pool *pool, uint32_t n_positions)
{
    assert(n_positions > 0 && n_positions <= pool->shape.context);
    struct kv_sequence *sequence = pool->sequences, *end = sequence + pool->shape.n_sequences;
    while (sequence < end && sequence->pool)
        sequence++;
    if (sequence == end || !has_room(pool, n_positions))
        return NULL;
    sequence->pool = pool;
    for (enum kv_kind kind = 0; kind < KV_KINDS; kind++) {
        size_t n_pages = pages_needed(pool->model, kind, n_positions);
        sequence->holdings[kind] = (struct holding){ .n_reserved = n_pages };
        pool->stores[kind].n_promised += n_pages;
    }
    memset(sequence->view.conv_inputs, 0, conv_bytes(pool->model));
    return sequence;
}

void kv_sequence_close(struct kv_sequence *sequence)
{
    if (!sequence)
        return;
    for (enum kv_kind kind = 0; kind < KV_KINDS; kind++) {
        struct holding *holding = &sequence->holdings[kind];
        /* Last page first, so that the next sequence gets them in the order of their addresses. */
        while (holding->end > holding->begin)
            give_back(sequence, kind, --holding->end);
        sequence->pool->stores[kind].n_promised -= holding->n_reserved;
    }
    sequence->pool = NULL;
}

const struct kv_view *kv_sequence_prepare(struct kv_sequence *sequence, uint32_t first_position,
                                          uint32_t n_tokens)
{
    struct kv_pool *pool = sequence->pool;
    uint32_t window = pool->model->window;
    for (enum kv_kind kind = 0; kind < KV_KINDS; kind++) {
        struct holding *holding = &sequence->holdings[kind];
        if (holding->n_reserved == 0)
            continue;
        size_t oldest = kind == KV_SLIDING && first_position >= window ? first_position - window + 1 : 0;
        assert(holding->begin <= oldest / KV_PAGE_TOKENS);
        while (holding->begin < oldest / KV_PAGE_TOKENS)
            give_back(sequence, kind, holding->begin++);
        while (holding->end < div_up((size_t)first_position + n_tokens, KV_PAGE_TOKENS))
            sequence->view.pages[kind][holding->end++] = take_page(&pool->stores[kind]);
        assert(holding->end - holding->begin <= holding->n_reserved);
    }
    return &sequence->view;
}
