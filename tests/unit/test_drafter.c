/* The drafter, and what it makes of recorded answers of a real model. Time is counted in single steps. */
#include <jansson.h>
#include <math.h>
#include <string.h>

#include "generate/drafter.h"
#include "tests/support/support.h"

#define MAX_IDS 512

struct ledger {
    double n_tokens, n_passes, time, wasted_time;
};

/* The drafts of a job that has a pass to itself, or shares it with mates that have none. */
static uint32_t count_drafts(const struct drafter *drafter, uint32_t n_mates)
{
    struct draft_pass pass = { 1 + n_mates, (float)(1 + n_mates) };
    uint32_t n_drafts = 0;
    while (n_drafts < DRAFT_MAX_TOKENS && draft_pass_add(&pass, drafter_chance(drafter, n_drafts + 1)))
        n_drafts++;
    return n_drafts;
}

static void replay(const int32_t *truth, uint32_t n_prompt, uint32_t n_total, struct ledger *ledger)
{
    int32_t ids[MAX_IDS + DRAFT_MAX_TOKENS];
    struct drafter drafter;
    drafter_start(&drafter, n_prompt);
    drafter_note_prompt(&drafter, n_prompt);
    for (uint32_t n_ids = n_prompt + 1; n_ids < n_total;) {
        memcpy(ids, truth, n_ids * sizeof *ids);
        drafter_follow(&drafter, ids, n_ids);
        uint32_t n_drafts = count_drafts(&drafter, 0), n_right = 0;
        drafter_write(&drafter, ids, n_drafts);
        while (n_right < n_drafts && n_ids + n_right + 1 < n_total &&
               ids[n_ids + n_right] == truth[n_ids + n_right])
            n_right++;
        drafter_note_pass(&drafter, 1, n_drafts, n_right);
        n_ids += 1 + n_right;
        ledger->n_tokens += 1 + n_right;
        ledger->n_passes++;
        ledger->time += draft_pass_cost(1 + n_drafts);
        ledger->wasted_time += draft_pass_cost(1 + n_drafts) - draft_pass_cost(1 + n_right);
    }
}

/* Returns the total of one kind of answers, and the largest share of its time that one of them wasted. */
static struct ledger replay_recorded(const char *kind, double *worst_waste)
{
    json_t *root = json_load_file("tests/recorded/answers.json", 0, NULL), *answer, *id;
    struct ledger total = { 0 };
    size_t i, n_ids;
    *worst_waste = 0;
    json_array_foreach (json_object_get(root, "answers"), i, answer) {
        if (strcmp(json_string_value(json_object_get(answer, "kind")), kind) != 0)
            continue;
        int32_t ids[MAX_IDS];
        assert_in_range(json_array_size(json_object_get(answer, "ids")), 2, MAX_IDS);
        json_array_foreach (json_object_get(answer, "ids"), n_ids, id)
            ids[n_ids] = (int32_t)json_integer_value(id);
        struct ledger before = total;
        replay(ids, json_integer_value(json_object_get(answer, "n_prompt")), n_ids, &total);
        *worst_waste =
            fmax(*worst_waste, (total.wasted_time - before.wasted_time) / (total.time - before.time));
    }
    json_decref(root);
    print_message("%s: %.0f tokens in %.0f passes, %.2f times as fast, %.1f%% wasted, at worst %.1f%%\n",
                  kind, total.n_tokens, total.n_passes, total.n_tokens / total.time,
                  100 * total.wasted_time / total.time, 100 * *worst_waste);
    return total;
}

static void quoting_gains_much_and_free_text_loses_little(void **state)
{
    (void)state;
    double worst_waste;
    struct ledger quoting = replay_recorded("quoting", &worst_waste);
    assert_true(quoting.n_tokens / quoting.time >= 1.6);
    struct ledger free_text = replay_recorded("free", &worst_waste);
    assert_true(free_text.n_tokens / free_text.time >= 0.99);
    assert_true(worst_waste <= DRAFT_MAX_LOSS);
}

/* With so few different tokens there is always a match, and it predicts nothing. */
static void it_backs_off_from_noise(void **state)
{
    (void)state;
    int32_t ids[MAX_IDS];
    uint64_t seed = 1;
    for (uint32_t n_different = 4; n_different <= 64; n_different *= 2) {
        struct ledger ledger = { 0 };
        for (size_t i = 0; i < MAX_IDS; i++)
            ids[i] = (int32_t)(support_random(&seed) % n_different);
        replay(ids, 100, MAX_IDS, &ledger);
        assert_true(ledger.wasted_time <= 0.03 * ledger.time);
    }
}

/* Each answer quotes the prompt just long enough to be trusted, and may end right after a miss. */
static void no_answer_loses_more_than_its_share(void **state)
{
    (void)state;
    enum { N_PROMPT = 200 };
    int32_t ids[MAX_IDS];
    for (int32_t n_quoted = 2; n_quoted < 20; n_quoted++) {
        for (int32_t i = 0; i < MAX_IDS; i++)
            ids[i] = i < N_PROMPT ? i : (i - N_PROMPT + (i - N_PROMPT) / n_quoted) % N_PROMPT;
        for (uint32_t n_answer = 2; n_answer < 60; n_answer++) {
            struct ledger ledger = { 0 };
            replay(ids, N_PROMPT, N_PROMPT + n_answer, &ledger);
            double plain_time = DRAFT_PROMPT_TOKEN_COST * N_PROMPT + ledger.n_tokens;
            assert_true(ledger.time - ledger.n_tokens <= DRAFT_MAX_LOSS * plain_time);
        }
    }
}

static void it_continues_the_longest_match_even_into_its_own_drafts(void **state)
{
    (void)state;
    int32_t quote[16] = { 1, 2, 3, 4, 5, 9, 3, 8, 1, 2, 3 }, loop[16] = { 7, 1, 2, 1 };
    struct drafter drafter;
    drafter_start(&drafter, 8);
    drafter_follow(&drafter, quote, 11);
    drafter_write(&drafter, quote, 2);
    assert_memory_equal(quote + 11, ((int32_t[]){ 4, 5, 0 }), 3 * sizeof *quote);

    drafter_start(&drafter, 1);
    drafter_follow(&drafter, loop, 3);
    assert_true(drafter_chance(&drafter, 1) == 0);
    drafter_follow(&drafter, loop, 4);
    drafter_write(&drafter, loop, 5);
    assert_memory_equal(loop + 4, ((int32_t[]){ 2, 1, 2, 1, 2 }), 5 * sizeof *loop);
}

static void a_shared_pass_takes_fewer_drafts(void **state)
{
    (void)state;
    int32_t ids[MAX_IDS];
    for (size_t i = 0; i < MAX_IDS; i++)
        ids[i] = (int32_t)(i % 100);
    struct drafter drafter;
    drafter_start(&drafter, 100);
    drafter.budget = DRAFT_MAX_TOKENS;
    drafter_follow(&drafter, ids, 105);
    assert_true(count_drafts(&drafter, 0) > 0);
    assert_int_equal(count_drafts(&drafter, 3), 0);
    drafter_follow(&drafter, ids, 200);
    assert_int_equal(count_drafts(&drafter, 0), DRAFT_MAX_TOKENS);
    assert_true(count_drafts(&drafter, 3) > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quoting_gains_much_and_free_text_loses_little),
        cmocka_unit_test(it_backs_off_from_noise),
        cmocka_unit_test(no_answer_loses_more_than_its_share),
        cmocka_unit_test(it_continues_the_longest_match_even_into_its_own_drafts),
        cmocka_unit_test(a_shared_pass_takes_fewer_drafts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
