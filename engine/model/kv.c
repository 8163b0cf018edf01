/* The KV pool: free lists, reservations and page tables.
 *
 * A sequence books the pages of a kind in one of two ways. Usually it pins those that it holds, so that they
 * count once however many share them, and is promised those that it has yet to take. But a sliding page that
 * it lets go may live on in another sequence, so that would mean a promise of every page to come. Where that
 * is more than a window and a batch, it pins nothing and is promised that much throughout. Either way, pinned
 * and promised pages never outnumber the pool, and so a page that nobody holds can always be found. */
#include "model/kv.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/util.h"

#define NO_MARK UINT32_MAX
#define MAX_SNAPSHOTS 16
#define PAGES_PER_SNAPSHOT 16

struct page_state {
    uint32_t n_holders, n_pins;
    uint64_t serial;      /* of its ticket; 0 unless kept */
    uint64_t released_at; /* by the store's clock */
};

/* All pages of one kind. Each is held, or kept and idle, or free. */
struct page_store {
    uint8_t *pages; /* [n_pages][page_bytes] */
    size_t page_bytes, n_pages;
    struct page_state *states; /* [n_pages] */
    uint32_t *free;            /* a stack, so that light use keeps touching the same few pages */
    size_t n_free, n_held;
    size_t n_booked; /* pinned or promised */
    uint64_t clock;
};

/* The entries [begin, end) of a page table are held. */
struct holding {
    struct page_store *store;
    uint8_t **table;
    size_t begin, end;
    size_t n_promised;
    bool pins;
};

struct kv_sequence {
    struct kv_pool *pool; /* NULL while closed */
    struct kv_view view;
    struct holding holdings[KV_KINDS];
    uint32_t mark;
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

/* One is the least. More come with a wider pool, or where they are small beside the pages of a context. */
static size_t count_snapshots(const struct model *model, uint32_t context, size_t n_shared_pages)
{
    size_t n_bytes = recurrent_snapshot_bytes(model);
    if (n_bytes == 0)
        return 0;
    size_t n_cheap = pages_needed(model, KV_FULL, context) * model->page_bytes[KV_FULL] / 8 / n_bytes;
    return min_size(1 + max_size(n_cheap, n_shared_pages / PAGES_PER_SNAPSHOT), MAX_SNAPSHOTS);
}

struct kv_shape kv_shape_for(const struct model *model, uint32_t context, uint32_t n_sequences,
                             size_t n_shared_pages)
{
    struct kv_shape shape = { .context = context,
                              .n_sequences = n_sequences,
                              .n_snapshots = count_snapshots(model, context, n_shared_pages) };
    for (enum kv_kind kind = 0; kind < KV_KINDS; kind++) {
        size_t n_each = pages_needed(model, kind, context);
        bool slides = n_each < div_up(context, KV_PAGE_TOKENS);
        shape.n_pages[kind] = max_size(n_each, min_size(n_shared_pages, n_each * (n_sequences + slides)));
    }
    return shape;
}

static void lay_out(struct kv_pool *pool, struct arena *arena)
{
    const struct kv_shape *shape = &pool->shape;
    pool->sequences = arena_take(arena, shape->n_sequences * sizeof *pool->sequences);
    for (size_t i = 0; i < shape->n_sequences; i++) {
        size_t state_bytes = recurrent_state_bytes(pool->model);
        struct kv_view view = { .state = state_bytes ? arena_take(arena, state_bytes) : NULL };
        for (enum kv_kind kind = 0; kind < KV_KINDS; kind++)
            view.pages[kind] = arena_take(arena, div_up(shape->context, KV_PAGE_TOKENS) * sizeof(uint8_t *));
        if (pool->sequences)
            pool->sequences[i] = (struct kv_sequence){ .view = view };
    }
    for (enum kv_kind kind = 0; kind < KV_KINDS; kind++) {
        struct page_store *store = &pool->stores[kind];
        store->page_bytes = pool->model->page_bytes[kind];
        store->n_pages = shape->n_pages[kind];
        store->states = arena_take(arena, store->n_pages * sizeof *store->states);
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
        n_bytes += store->n_held * store->page_bytes;
    return n_bytes;
}

static struct page_state *state_of(const struct page_store *store, const uint8_t *page)
{
    size_t index = (size_t)(page - store->pages) / store->page_bytes;
    assert(index < store->n_pages);
    return &store->states[index];
}

static void free_if_unwanted(struct page_store *store, const struct page_state *state)
{
    if (state->n_holders == 0 && state->serial == 0)
        store->free[store->n_free++] = state - store->states;
}

struct kv_ticket kv_page_keep(struct kv_pool *pool, enum kv_kind kind, uint8_t *page)
{
    struct page_store *store = &pool->stores[kind];
    struct page_state *state = state_of(store, page);
    assert(state->n_holders > 0);
    state->serial = ++store->clock;
    return (struct kv_ticket){ page, state->serial };
}

uint8_t *kv_page_find(const struct kv_pool *pool, enum kv_kind kind, struct kv_ticket ticket)
{
    return ticket.serial && state_of(&pool->stores[kind], ticket.page)->serial == ticket.serial ? ticket.page
                                                                                                : NULL;
}

void kv_page_forget(struct kv_pool *pool, enum kv_kind kind, struct kv_ticket ticket)
{
    if (!kv_page_find(pool, kind, ticket))
        return;
    struct page_state *state = state_of(&pool->stores[kind], ticket.page);
    state->serial = 0;
    free_if_unwanted(&pool->stores[kind], state);
}

/* A free page, or else the idle one that was released first. Its contents stay as they are. */
static uint8_t *vacate_page(struct page_store *store)
{
    if (store->n_free > 0)
        return store->pages + store->free[--store->n_free] * store->page_bytes;
    struct page_state *oldest = NULL;
    for (struct page_state *state = store->states; state < store->states + store->n_pages; state++)
        if (state->n_holders == 0 && (!oldest || state->released_at < oldest->released_at))
            oldest = state;
    assert(oldest);
    oldest->serial = 0;
    return store->pages + (size_t)(oldest - store->states) * store->page_bytes;
}

static void set_promise(struct holding *holding, size_t n_pages)
{
    holding->store->n_booked += n_pages - holding->n_promised;
    holding->n_promised = n_pages;
}

/* Makes `page` the next entry. NULL passes over one that is behind the window already. */
static void append(struct holding *holding, uint8_t *page)
{
    assert(holding->n_promised > (holding->pins ? 0 : holding->end - holding->begin));
    holding->table[holding->end++] = page;
    if (holding->pins)
        set_promise(holding, holding->n_promised - 1);
    if (!page)
        return;
    struct page_state *state = state_of(holding->store, page);
    holding->store->n_held += state->n_holders++ == 0;
    if (holding->pins)
        holding->store->n_booked += state->n_pins++ == 0;
}

static void release(struct holding *holding, size_t entry)
{
    struct page_store *store = holding->store;
    if (!holding->table[entry])
        return;
    struct page_state *state = state_of(store, holding->table[entry]);
    holding->table[entry] = NULL;
    store->n_held -= --state->n_holders == 0;
    if (holding->pins)
        store->n_booked -= --state->n_pins == 0;
    state->released_at = ++store->clock;
    free_if_unwanted(store, state);
}

static void release_before(struct holding *holding, size_t entry)
{
    while (holding->begin < entry) {
        if (holding->begin == holding->end)
            append(holding, NULL);
        release(holding, holding->begin++);
    }
}

size_t kv_first_page(const struct model *model, enum kv_kind kind, uint32_t position)
{
    bool has_slid = kind == KV_SLIDING && position >= model->window;
    return has_slid ? (position - model->window + 1) / KV_PAGE_TOKENS : 0;
}

/* Chooses the way to book. False if the store has too few pages left. */
static bool plan_holding(struct holding *holding, const struct model *model, enum kv_kind kind,
                         uint32_t n_positions, const struct kv_prefix *prefix)
{
    const struct page_store *store = holding->store;
    if (store->page_bytes == 0)
        return true;
    size_t n_pages = div_up(n_positions, KV_PAGE_TOKENS), n_whole = prefix->n_positions / KV_PAGE_TOKENS;
    size_t n_at_once = pages_needed(model, kind, n_positions), n_with_pins = n_pages - n_whole;
    for (size_t i = kv_first_page(model, kind, prefix->n_positions); i < n_whole; i++)
        n_with_pins += state_of(store, prefix->pages[kind][i])->n_pins == 0;
    holding->pins = n_with_pins <= n_at_once;
    return store->n_booked + min_size(n_with_pins, n_at_once) <= store->n_pages;
}

struct kv_sequence *kv_sequence_open_after(struct kv_pool *pool, uint32_t n_positions,
                                           const struct kv_prefix *prefix)
{
    assert(n_positions > prefix->n_positions && n_positions <= pool->shape.context);
    struct kv_sequence *sequence = pool->sequences, *end = sequence + pool->shape.n_sequences;
    while (sequence < end && sequence->pool)
        sequence++;
    if (sequence == end)
        return NULL;
    for (enum kv_kind kind = 0; kind < KV_KINDS; kind++) {
        struct holding *holding = &sequence->holdings[kind];
        *holding = (struct holding){ .store = &pool->stores[kind], .table = sequence->view.pages[kind] };
        if (!plan_holding(holding, pool->model, kind, n_positions, prefix))
            return NULL;
    }
    for (enum kv_kind kind = 0; kind < KV_KINDS; kind++) {
        struct holding *holding = &sequence->holdings[kind];
        set_promise(holding, holding->pins ? div_up(n_positions, KV_PAGE_TOKENS)
                                           : pages_needed(pool->model, kind, n_positions));
    }
    sequence->pool = pool;
    sequence->mark = NO_MARK;
    if (prefix->n_positions > 0)
        kv_sequence_skip(sequence, 0, prefix);
    else if (sequence->view.state)
        recurrent_restore(pool->model, sequence->view.state, 0, NULL);
    return sequence;
}

struct kv_sequence *kv_sequence_open(struct kv_pool *pool, uint32_t n_positions)
{
    return kv_sequence_open_after(pool, n_positions, &(struct kv_prefix){ 0 });
}

struct kv_sequence *kv_sequence_fork(struct kv_sequence *sequence, uint32_t n_computed, uint32_t n_positions)
{
    struct kv_prefix prefix = { .n_positions = n_computed };
    memcpy(prefix.pages, sequence->view.pages, sizeof prefix.pages);
    return sequence->view.state ? NULL : kv_sequence_open_after(sequence->pool, n_positions, &prefix);
}

void kv_sequence_close(struct kv_sequence *sequence)
{
    if (!sequence)
        return;
    for (struct holding *holding = sequence->holdings; holding < sequence->holdings + KV_KINDS; holding++) {
        /* Last page first: a prefix is evicted from its end, and free pages go out in address order. */
        while (holding->end > holding->begin)
            release(holding, --holding->end);
        set_promise(holding, 0);
    }
    sequence->pool = NULL;
}

/* `pages` are a prefix's, of which those from `first` on are needed. */
static void skip_pages(struct holding *holding, uint32_t n_computed, uint8_t *const *pages, size_t first,
                       uint32_t n_positions)
{
    struct page_store *store = holding->store;
    if (holding->end > n_computed / KV_PAGE_TOKENS) {
        release(holding, --holding->end);
        set_promise(holding, holding->n_promised + holding->pins);
    }
    release_before(holding, first);
    while (holding->end < n_positions / KV_PAGE_TOKENS)
        append(holding, pages[holding->end]);
    if (n_positions % KV_PAGE_TOKENS == 0)
        return;
    /* In a full pool the original may be the very page that is evicted for its copy. */
    uint8_t *original = pages[holding->end], *copy = vacate_page(store);
    if (copy != original)
        memcpy(copy, original, store->page_bytes);
    append(holding, copy);
}

void kv_sequence_skip(struct kv_sequence *sequence, uint32_t n_computed, const struct kv_prefix *prefix)
{
    const struct model *model = sequence->pool->model;
    uint32_t position = prefix->n_positions;
    assert(position > n_computed && (prefix->snapshot || !sequence->view.state));
    for (enum kv_kind kind = 0; kind < KV_KINDS; kind++)
        if (model->page_bytes[kind] > 0)
            skip_pages(&sequence->holdings[kind], n_computed, prefix->pages[kind],
                       kv_first_page(model, kind, position), position);
    if (sequence->view.state)
        recurrent_restore(model, sequence->view.state, position, prefix->snapshot);
}

const struct kv_view *kv_sequence_prepare(struct kv_sequence *sequence, uint32_t first_position,
                                          uint32_t n_tokens)
{
    const struct model *model = sequence->pool->model;
    for (enum kv_kind kind = 0; kind < KV_KINDS; kind++) {
        if (model->page_bytes[kind] == 0)
            continue;
        struct holding *holding = &sequence->holdings[kind];
        size_t first = kv_first_page(model, kind, min_size(first_position, sequence->mark));
        assert(holding->begin <= first && first <= holding->end);
        release_before(holding, first);
        while (holding->end < div_up((size_t)first_position + n_tokens, KV_PAGE_TOKENS))
            append(holding, vacate_page(holding->store));
        assert(holding->store->n_booked <= holding->store->n_pages);
    }
    return &sequence->view;
}

void kv_sequence_mark(struct kv_sequence *sequence, uint32_t position)
{
    sequence->mark = position;
}

void kv_sequence_rewind(struct kv_sequence *sequence)
{
    assert(sequence->mark != NO_MARK);
    sequence->mark = NO_MARK;
}
