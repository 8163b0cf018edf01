/* The KV pool, on a model that is only a description of its pages. */
#include <string.h>

#include "base/util.h"
#include "model/kv.h"
#include "tests/support/support.h"

#define FULL_BYTES 256
#define SLIDING_BYTES 128

static const struct model plain = { .page_bytes = { FULL_BYTES, 0 } };
static const struct model sliding = { .window = 50, .page_bytes = { FULL_BYTES, SLIDING_BYTES } };

static struct kv_pool *new_pool(const struct model *model, uint32_t context, uint32_t n_sequences,
                                size_t n_shared_pages)
{
    struct kv_shape shape = kv_shape_for(model, context, n_sequences, n_shared_pages);
    struct kv_pool *pool;
    struct error err;
    assert_int_equal(kv_pool_new(&pool, model, &shape, &err), 0);
    return pool;
}

static void shapes_run_from_one_context_to_all(void **state)
{
    (void)state;
    /* 49 earlier positions and a batch of 128 touch at most 7 pages. */
    static const size_t cases[][3] = { { 0, 32, 7 }, { 20, 32, 20 }, { 50, 50, 35 }, { 999, 128, 35 } };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct kv_shape shape = kv_shape_for(&sliding, 1000, 4, cases[i][0]);
        assert_int_equal(shape.n_pages[KV_FULL], cases[i][1]);
        assert_int_equal(shape.n_pages[KV_SLIDING], cases[i][2]);
    }
    assert_int_equal(kv_shape_for(&sliding, 64, 1, 0).n_pages[KV_SLIDING], 2);
    assert_int_equal(kv_shape_for(&plain, 1000, 4, 50).n_pages[KV_SLIDING], 0);
}

static void a_reservation_holds_before_pages_are_taken(void **state)
{
    (void)state;
    struct kv_pool *pool = new_pool(&plain, 128, 3, 6);
    struct kv_sequence *first = kv_sequence_open(pool, 97);
    assert_non_null(first);
    assert_int_equal(kv_used_bytes(pool), 0);
    assert_null(kv_sequence_open(pool, 65));
    assert_non_null(kv_sequence_open(pool, 32));
    kv_sequence_prepare(first, 0, 33);
    assert_int_equal(kv_used_bytes(pool), 2 * FULL_BYTES);
    assert_null(kv_sequence_open(pool, 33));

    kv_sequence_close(first);
    assert_int_equal(kv_used_bytes(pool), 0);
    assert_non_null(kv_sequence_open(pool, 1));
    assert_non_null(kv_sequence_open(pool, 1));
    assert_null(kv_sequence_open(pool, 1)); /* pages are left, but no sequence */
    kv_pool_free(pool);
}

static void freed_pages_are_reused_first(void **state)
{
    (void)state;
    struct kv_pool *pool = new_pool(&plain, 1024, 2, 64);
    uint8_t *pages[3];
    for (int round = 0; round < 3; round++) {
        struct kv_sequence *sequence = kv_sequence_open(pool, 1024);
        const struct kv_view *view = kv_sequence_prepare(sequence, 0, 96);
        if (round == 0)
            memcpy(pages, view->pages[KV_FULL], sizeof pages);
        assert_memory_equal(view->pages[KV_FULL], pages, sizeof pages);
        assert_int_equal((uintptr_t)pages[round] % 64, 0);
        kv_sequence_close(sequence);
    }
    kv_pool_free(pool);
}

static void kept_pages_give_way_from_the_least_recently_used(void **state)
{
    (void)state;
    struct kv_pool *pool = new_pool(&plain, 128, 1, 0);
    struct kv_ticket tickets[2][2];
    for (size_t i = 0; i < 2; i++) {
        struct kv_sequence *sequence = kv_sequence_open(pool, 64);
        const struct kv_view *view = kv_sequence_prepare(sequence, 0, 64);
        for (size_t page = 0; page < 2; page++)
            tickets[i][page] = kv_page_keep(pool, KV_FULL, view->pages[KV_FULL][page]);
        kv_sequence_close(sequence);
    }
    assert_int_equal(kv_used_bytes(pool), 0);
    const struct kv_ticket order[] = { tickets[0][1], tickets[0][0], tickets[1][1], tickets[1][0] };
    struct kv_sequence *sequence = kv_sequence_open(pool, 128);
    for (uint32_t i = 0; i < COUNT_OF(order); i++) {
        assert_ptr_equal(kv_page_find(pool, KV_FULL, order[i]), order[i].page);
        kv_sequence_prepare(sequence, i * KV_PAGE_TOKENS, KV_PAGE_TOKENS);
        assert_null(kv_page_find(pool, KV_FULL, order[i]));
    }
    kv_pool_free(pool);
}

static void each_sequence_starts_with_a_clear_recurrent_state(void **state)
{
    (void)state;
    static const struct model conv = {
        .n_state_values = 32, .n_state_inputs = 16, .n_conv_taps = 3, .page_bytes = { FULL_BYTES, 0 }
    };
    static const float zeros[32 + (2 + RECURRENT_MAX_PENDING) * 16];
    struct kv_pool *pool = new_pool(&conv, 32, 2, 2);
    for (int round = 0; round < 2; round++) {
        struct kv_sequence *sequences[] = { kv_sequence_open(pool, 1), kv_sequence_open(pool, 1) };
        for (size_t i = 0; i < COUNT_OF(sequences); i++) {
            float *inputs = kv_sequence_prepare(sequences[i], 0, 1)->state->values;
            assert_memory_equal(inputs, zeros, sizeof zeros);
            memset(inputs, 1, sizeof zeros);
            kv_sequence_close(sequences[i]);
        }
    }
    kv_pool_free(pool);
}

struct walker {
    struct kv_sequence *sequence;
    uint32_t position, n_positions, tag;
};

/* Writes a tag for each new position, as a pass would, and then reads all that the span attends to. */
static void walk(struct walker *walker, uint32_t window, uint32_t n_tokens)
{
    uint32_t first = walker->position, end = first + n_tokens;
    const struct kv_view *view = kv_sequence_prepare(walker->sequence, first, n_tokens);
    for (enum kv_kind kind = 0; kind < KV_KINDS; kind++) {
        uint32_t **pages = (uint32_t **)view->pages[kind];
        for (uint32_t at = first; at < end; at++)
            pages[at / KV_PAGE_TOKENS][at % KV_PAGE_TOKENS] = walker->tag + at;
        for (uint32_t at = kind == KV_SLIDING && first >= window ? first - window + 1 : 0; at < end; at++)
            assert_int_equal(pages[at / KV_PAGE_TOKENS][at % KV_PAGE_TOKENS], walker->tag + at);
    }
    walker->position = end;
}

static void admitted_sequences_always_finish_undisturbed(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (uint32_t window = 1; window <= 66; window++) {
        struct model model = sliding;
        model.window = window;
        struct kv_pool *pool = new_pool(&model, 1000, 4, support_random(&seed) % 80);
        struct walker walkers[4] = { 0 };
        for (uint32_t step = 0; step < 400; step++) {
            struct walker *walker = &walkers[support_random(&seed) % COUNT_OF(walkers)];
            if (!walker->sequence) {
                uint32_t n_positions = 1 + support_random(&seed) % 1000;
                *walker = (struct walker){ kv_sequence_open(pool, n_positions), 0, n_positions, step << 16 };
                continue;
            }
            uint32_t n_tokens = min_size(1 + support_random(&seed) % 200, FORWARD_MAX_TOKENS);
            walk(walker, window, min_size(n_tokens, walker->n_positions - walker->position));
            if (walker->position == walker->n_positions) {
                kv_sequence_close(walker->sequence);
                walker->sequence = NULL;
            }
        }
        for (size_t i = 0; i < COUNT_OF(walkers); i++)
            kv_sequence_close(walkers[i].sequence);
        assert_int_equal(kv_used_bytes(pool), 0);
        assert_non_null(kv_sequence_open(pool, 1000));
        kv_pool_free(pool);
    }
}

static void decoding_keeps_only_the_window(void **state)
{
    (void)state;
    struct kv_pool *pool = new_pool(&sliding, 2048, 1, 0);
    struct walker walker = { .sequence = kv_sequence_open(pool, 2048) };
    while (walker.position < 2048) {
        walk(&walker, sliding.window, 1);
        size_t full_bytes = div_up(walker.position, KV_PAGE_TOKENS) * FULL_BYTES;
        assert_in_range(kv_used_bytes(pool) - full_bytes, SLIDING_BYTES, 3 * SLIDING_BYTES);
    }
    kv_pool_free(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shapes_run_from_one_context_to_all),
        cmocka_unit_test(a_reservation_holds_before_pages_are_taken),
        cmocka_unit_test(freed_pages_are_reused_first),
        cmocka_unit_test(kept_pages_give_way_from_the_least_recently_used),
        cmocka_unit_test(each_sequence_starts_with_a_clear_recurrent_state),
        cmocka_unit_test(admitted_sequences_always_finish_undisturbed),
        cmocka_unit_test(decoding_keeps_only_the_window),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
