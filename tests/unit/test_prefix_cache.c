/* The prefix cache with its pool, on models that are only a description of their pages. A position's place in
 * a page gets a hash of all ids and roles up to it, so a page from the wrong prompt cannot pass. */
#include <string.h>

#include "base/util.h"
#include "model/prefix_cache.h"
#include "tests/support/support.h"

#define PAGE_BYTES (KV_PAGE_TOKENS * sizeof(uint32_t))
#define CONTEXT 640
#define N_WALKERS 4

static const struct model plain = { .page_bytes = { PAGE_BYTES, 0 } };
static const struct model sliding = { .window = 200, .page_bytes = { PAGE_BYTES, PAGE_BYTES } };

struct rig {
    const struct model *model;
    struct kv_shape shape;
    struct kv_pool *pool;
    struct arena arena;
    struct prefix_cache cache;
};

struct walker {
    struct kv_sequence *sequence;
    struct prefix_key key;
    int32_t ids[CONTEXT];
    uint32_t tags[CONTEXT];
    uint32_t n_prompt, n_positions, position;
};

static void rig_open(struct rig *rig, const struct model *model, size_t n_shared_pages)
{
    struct error err;
    struct arena measured = { 0 };
    *rig = (struct rig){ .model = model, .shape = kv_shape_for(model, CONTEXT, N_WALKERS, n_shared_pages) };
    assert_int_equal(kv_pool_new(&rig->pool, model, &rig->shape, &err), 0);
    prefix_cache_lay_out(&rig->cache, model, &rig->shape, NULL, &measured);
    assert_int_equal(arena_open(&rig->arena, measured.used_bytes, &err), 0);
    prefix_cache_lay_out(&rig->cache, model, &rig->shape, rig->pool, &rig->arena);
}

static void rig_close(struct rig *rig)
{
    arena_close(&rig->arena);
    kv_pool_free(rig->pool);
}

/* The ids are those of `topic` up to n_common, and of `variant` from there on. */
static void compose(struct walker *walker, uint64_t topic, uint32_t n_common, uint64_t variant,
                    uint32_t n_prompt, uint32_t n_positions)
{
    *walker = (struct walker){ .n_prompt = n_prompt, .n_positions = n_positions };
    uint32_t tag = 0;
    for (uint32_t at = 0; at < n_positions; at++) {
        walker->ids[at] = (int32_t)(at < n_common ? topic : 1000 + variant);
        tag = (tag + 1 + 2 * (uint32_t)walker->ids[at] + (at >= n_prompt)) * 2654435761u;
        walker->tags[at] = tag;
    }
}

static bool admit(struct rig *rig, struct walker *walker)
{
    const struct kv_prefix *prefix =
        prefix_cache_find(&rig->cache, walker->key, walker->ids, walker->n_prompt - 1);
    walker->position = prefix->n_positions;
    walker->sequence = kv_sequence_open_after(rig->pool, walker->n_positions, prefix);
    return walker->sequence != NULL;
}

static void leave(struct walker *walker)
{
    kv_sequence_close(walker->sequence);
    walker->sequence = NULL;
}

/* Writes as a pass would, n_right tags and then n_wrong others, and reads all that the span attends to. */
static void walk(struct rig *rig, struct walker *walker, uint32_t n_right, uint32_t n_wrong)
{
    uint32_t first = walker->position, end = first + n_right, window = rig->model->window;
    const struct kv_view *view = kv_sequence_prepare(walker->sequence, first, n_right + n_wrong);
    for (enum kv_kind kind = 0; kind < KV_KINDS; kind++) {
        uint32_t **pages = (uint32_t **)view->pages[kind];
        if (rig->model->page_bytes[kind] == 0)
            continue;
        for (uint32_t at = first; at < end + n_wrong; at++)
            pages[at / KV_PAGE_TOKENS][at % KV_PAGE_TOKENS] = at < end ? walker->tags[at] : 0;
        for (uint32_t at = kind == KV_SLIDING && first >= window ? first - window + 1 : 0; at < end; at++)
            if (pages[at / KV_PAGE_TOKENS][at % KV_PAGE_TOKENS] != walker->tags[at])
                fail_msg("position %u is wrong at %u, with a window of %u", at, first, window);
    }
    walker->position = end;
    if (first < walker->n_prompt)
        prefix_cache_add(&rig->cache, walker->key, walker->ids, end, view);
}

/* Returns how much was cached. */
static uint32_t run_whole(struct rig *rig, struct walker *walker)
{
    assert_true(admit(rig, walker));
    uint32_t n_cached = walker->position;
    while (walker->position < walker->n_prompt)
        walk(rig, walker, min_size(walker->n_prompt - walker->position, FORWARD_MAX_TOKENS), 0);
    while (walker->position < walker->n_positions)
        walk(rig, walker, 1, 0);
    leave(walker);
    return n_cached;
}

static uint32_t ask(struct rig *rig, uint64_t topic, uint32_t n_common, uint64_t variant, uint32_t n_prompt,
                    uint32_t n_positions)
{
    struct walker walker;
    compose(&walker, topic, n_common, variant, n_prompt, n_positions);
    return run_whole(rig, &walker);
}

static void a_hit_reaches_the_last_common_token_of_the_prompts(void **state)
{
    (void)state;
    const struct model *const models[] = { &plain, &sliding };
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        struct rig rig;
        rig_open(&rig, models[i], SIZE_MAX);
        assert_int_equal(ask(&rig, 1, 300, 0, 300, 350), 0);
        for (uint32_t n_common = 300; n_common > 240; n_common--)
            assert_int_equal(ask(&rig, 1, n_common, n_common, n_common + 3, n_common + 5), n_common);
        assert_int_equal(ask(&rig, 2, 100, 0, 100, 200), 0);
        assert_int_equal(ask(&rig, 2, 100, 0, 200, 201), 100); /* the others were generated */
        assert_int_equal(ask(&rig, 2, 100, 0, 200, 201), 199);
        rig_close(&rig);
    }
}

static void a_prefix_in_use_outlasts_prompts_that_come_once(void **state)
{
    (void)state;
    struct rig rig;
    rig_open(&rig, &plain, 0);
    ask(&rig, 1, 200, 0, 210, 220);
    ask(&rig, 2, 200, 0, 210, 220);
    for (uint64_t i = 1; i < 100; i++) {
        assert_int_equal(ask(&rig, 1, 200, i, 210, 220), 200);
        assert_int_equal(ask(&rig, 100 + i, 90, 0, 100, 120), 0);
    }
    assert_int_equal(ask(&rig, 2, 200, 0, 210, 220), 0);
    rig_close(&rig);
}

static void a_full_context_hits_in_the_smallest_pool(void **state)
{
    (void)state;
    struct rig rig;
    rig_open(&rig, &plain, 0);
    ask(&rig, 1, CONTEXT, 0, CONTEXT - 1, CONTEXT);
    assert_int_equal(ask(&rig, 1, CONTEXT - 9, 0, CONTEXT - 1, CONTEXT), CONTEXT - 9);
    assert_int_equal(ask(&rig, 2, CONTEXT, 0, CONTEXT - 1, CONTEXT), 0);
    rig_close(&rig);
}

static uint32_t ask_as(struct rig *rig, struct prefix_key key, uint32_t n_prompt)
{
    struct walker walker;
    compose(&walker, 1, CONTEXT, 0, n_prompt, n_prompt + 1);
    walker.key = key;
    return run_whole(rig, &walker);
}

static void another_owner_hits_to_the_last_shared_token(void **state)
{
    (void)state;
    const struct model *const models[] = { &plain, &sliding };
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        for (uint32_t n_shared = 0; n_shared < 300; n_shared++) {
            struct rig rig;
            rig_open(&rig, models[i], SIZE_MAX);
            /* The first may have typed the shared text without naming it. */
            struct prefix_key first = { 1, n_shared % 2 ? n_shared : 0, 0 }, second = { 2, n_shared, 0 };
            assert_int_equal(ask_as(&rig, first, 300), 0);
            assert_int_equal(ask_as(&rig, second, 310), n_shared);
            assert_int_equal(ask_as(&rig, first, 320), 300);
            assert_int_equal(ask_as(&rig, second, 320), 310);
            assert_int_equal(ask_as(&rig, (struct prefix_key){ .owner = 3 }, 320), 0);
            rig_close(&rig);
        }
    }
}

/* Each needs 8 pages, of which 6 are common; the pool has 20, or 14 sliding ones. */
static void shared_pages_count_once(void **state)
{
    (void)state;
    static struct walker walkers[N_WALKERS];
    const struct model *const models[] = { &plain, &sliding };
    for (size_t m = 0; m < COUNT_OF(models); m++) {
        struct rig rig;
        rig_open(&rig, models[m], 14);
        ask(&rig, 1, 200, 0, 201, 202);
        for (size_t i = 0; i < N_WALKERS; i++) {
            compose(&walkers[i], 1, 200, 1 + i, 220, 256);
            assert_true(admit(&rig, &walkers[i]));
        }
        assert_int_equal(kv_used_bytes(rig.pool), (6 + N_WALKERS) * (m + 1) * PAGE_BYTES);
        rig_close(&rig);
    }
}

static void compose_at_random(struct walker *walker, uint64_t *seed)
{
    uint32_t n_positions = 2 + support_random(seed) % (CONTEXT - 1);
    uint32_t n_prompt = n_positions - 1 - support_random(seed) % min_size(n_positions - 1, 150);
    uint32_t topic = support_random(seed) % 3, variant = support_random(seed) % 4;
    uint32_t n_common = support_random(seed) % 8 * 80;
    compose(walker, topic, n_common, variant, n_prompt, n_positions);
    /* Variants 0 and 1 are one owner's, and the others have one each. Mostly the topic is shared. */
    walker->key = (struct prefix_key){ max_size(variant, 1), support_random(seed) % 4 ? n_common : 0, 0 };
}

/* Returns the positions that it could skip. */
static uint32_t read_prompt(struct rig *rig, struct walker *walker, uint64_t *seed)
{
    const struct kv_prefix *prefix =
        prefix_cache_find(&rig->cache, walker->key, walker->ids, walker->n_prompt - 1);
    uint32_t n_skipped = prefix->n_positions > walker->position ? prefix->n_positions - walker->position : 0;
    if (n_skipped > 0)
        kv_sequence_skip(walker->sequence, walker->position, prefix);
    walker->position += n_skipped;
    uint32_t n_tokens = min_size(1 + support_random(seed) % 200, FORWARD_MAX_TOKENS);
    walk(rig, walker, min_size(n_tokens, walker->n_prompt - walker->position), 0);
    return n_skipped;
}

/* With wrong drafts, and now and then after a long detour. */
static void go_on_answering(struct rig *rig, struct walker *walker, uint64_t *seed)
{
    uint32_t start = walker->position, n_left = walker->n_positions - start;
    if (support_random(seed) % 8 == 0) {
        kv_sequence_mark(walker->sequence, start);
        while (walker->position - start < min_size(n_left, FORWARD_MAX_TOKENS))
            walk(rig, walker, 1, 0);
        kv_sequence_rewind(walker->sequence);
        walker->position = start;
    }
    uint32_t n_right = min_size(1 + support_random(seed) % 40, n_left);
    walk(rig, walker, n_right, min_size(support_random(seed) % (KV_MAX_UNDO + 1), n_left - n_right));
}

/* A booking that leaked would leave room for fewer than a new pool has. */
static size_t count_room(struct rig *rig, uint32_t n_positions)
{
    struct kv_sequence *sequences[N_WALKERS];
    size_t n_open = 0;
    while (n_open < N_WALKERS && (sequences[n_open] = kv_sequence_open(rig->pool, n_positions)))
        n_open++;
    for (size_t i = 0; i < n_open; i++)
        kv_sequence_close(sequences[i]);
    return n_open;
}

static void assert_like_new(struct rig *rig, size_t n_shared_pages)
{
    struct rig fresh;
    rig_open(&fresh, rig->model, n_shared_pages);
    assert_int_equal(kv_used_bytes(rig->pool), 0);
    for (uint32_t n_positions = KV_PAGE_TOKENS; n_positions <= CONTEXT; n_positions += KV_PAGE_TOKENS)
        assert_int_equal(count_room(rig, n_positions), count_room(&fresh, n_positions));
    rig_close(&fresh);
}

struct tally {
    size_t n_refused, n_hits, n_skips, n_finished;
};

static void stress(const struct model *model, size_t n_shared_pages, uint64_t *seed, struct tally *tally)
{
    struct walker walkers[N_WALKERS] = { 0 };
    struct rig rig;
    rig_open(&rig, model, n_shared_pages);
    for (int step = 0; step < 1500; step++) {
        struct walker *walker = &walkers[support_random(seed) % N_WALKERS];
        if (!walker->sequence) {
            compose_at_random(walker, seed);
            tally->n_refused += !admit(&rig, walker);
            tally->n_hits += walker->sequence && walker->position > 0;
        } else if (walker->position == walker->n_positions || support_random(seed) % 20 == 0) {
            tally->n_finished += walker->position == walker->n_positions;
            leave(walker);
        } else if (walker->position < walker->n_prompt) {
            tally->n_skips += read_prompt(&rig, walker, seed) > 0;
        } else {
            go_on_answering(&rig, walker, seed);
        }
    }
    for (size_t i = 0; i < N_WALKERS; i++)
        leave(&walkers[i]);
    assert_like_new(&rig, n_shared_pages);
    rig_close(&rig);
}

static void admitted_sequences_finish_and_nothing_leaks(void **state)
{
    (void)state;
    uint64_t seed = 1;
    struct tally tally = { 0 };
    for (uint32_t round = 0; round < 240; round++) {
        struct model model = round % 3 ? sliding : plain;
        model.window = round % 3 ? 1 + support_random(&seed) % 300 : 0;
        model.page_bytes[KV_FULL] = round % 3 == 2 ? 0 : PAGE_BYTES;
        stress(&model, support_random(&seed) % 60, &seed, &tally);
    }
    print_message("%zu refused, %zu hits, %zu later skips, %zu finished\n", tally.n_refused, tally.n_hits,
                  tally.n_skips, tally.n_finished);
    assert_true(tally.n_refused > 100 && tally.n_hits > 100 && tally.n_skips > 100 && tally.n_finished > 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hit_reaches_the_last_common_token_of_the_prompts),
        cmocka_unit_test(a_prefix_in_use_outlasts_prompts_that_come_once),
        cmocka_unit_test(a_full_context_hits_in_the_smallest_pool),
        cmocka_unit_test(another_owner_hits_to_the_last_shared_token),
        cmocka_unit_test(shared_pages_count_once),
        cmocka_unit_test(admitted_sequences_finish_and_nothing_leaks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
