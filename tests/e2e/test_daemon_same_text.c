/* Same request, same answer, as a requester sees it: alone, after a cache hit, with speculation, and in a
 * full batch on other threads. Prompts and answers cross several pages and the fixtures' sliding windows. */
#include <signal.h>
#include <string.h>

#include "base/util.h"
#include "tests/support/generate.h"
#include "tests/support/process.h"
#include "tests/support/rig.h"
#include "tests/support/tiny.h"

#define N_PARALLEL 4
#define SYSTEM "You assist the operators of a bottling line, and you answer in few and plain words."
#define SETTINGS "model.context: 512\ngeneration: {max_tokens: 80, top_p: 1, temperature: 1}\n"
#define WARM_SETTINGS SETTINGS "generation.system: " SYSTEM "\n"

#define QUESTION "\"system\": \"" SYSTEM "\", \"prompt\": \"Pump 3 is hot. Pump 4 is hot. Why?\""
/* A penalty below 1 makes random weights repeat themselves, which gives drafts their chance. It would also
 * favour the end token, if the prompt were a chat's. */
#define REPETITIVE "\"raw\": true, \"top_k\": 3, \"repeat_penalty\": 0.5"

static struct test_message ask(struct rig *rig, const char *id, const char *members, bool speculates)
{
    rig_send(rig, id, support_format("%s, \"speculate\": %s", members, speculates ? "true" : "false"));
    return rig_expect(rig, id, NULL);
}

static void assert_same_answer(const struct test_message *a, const struct test_message *b)
{
    assert_string_equal(message_string(a, "text"), message_string(b, "text"));
    assert_int_equal(message_number(a, "usage.completion_tokens"),
                     message_number(b, "usage.completion_tokens"));
}

/* Returns whether all were streaming before any had ended. The daemon is held so that they arrive together.
 */
static bool ask_in_batch(struct rig *rig, int attempt, const struct test_message *expected)
{
    const char *id = support_format("batch%d", attempt);
    kill(rig->daemon.pid, SIGSTOP);
    for (int i = 1; i < N_PARALLEL; i++)
        rig_send(rig, support_format("%s-%d", id, i),
                 support_format("\"prompt\": \"%s\", \"seed\": %d", rig_repeat("Why? ", 3 * (size_t)i),
                                N_PARALLEL * attempt + i));
    rig_send(rig, id, QUESTION);
    kill(rig->daemon.pid, SIGCONT);
    int n_together = 0;
    for (int n_ended = 0; n_ended < N_PARALLEL;) {
        struct test_message reply = client_receive(&rig->client);
        if (message_find(&reply, "seq")) {
            n_together += n_ended == 0 && message_number(&reply, "seq") == 0;
            continue;
        }
        n_ended++;
        if (strcmp(message_string(&reply, "id"), id) == 0)
            assert_same_answer(&reply, expected);
    }
    return n_together == N_PARALLEL;
}

/* Goes on until drafts have been both accepted and rejected. The prompt changes too, since one prompt may
 * lead to the same loop whatever the seed. */
static void assert_speculation_changes_nothing(struct rig *rig, const char *name)
{
    double n_accepted = 0, n_drafted = 0;
    for (int seed = 0; n_accepted == 0 || n_accepted == n_drafted; seed++) {
        if (seed == 200)
            fail_msg("%s: %.0f of %.0f drafted tokens were accepted", name, n_accepted, n_drafted);
        const char *members = support_format(REPETITIVE ", \"prompt\": \"Pump %d is hot. %s\", \"seed\": %d",
                                             seed, generate_text(seed % 9, seed), seed);
        struct test_message plain = ask(rig, "plain", members, false),
                            drafted = ask(rig, "drafted", members, true);
        assert_int_equal(message_number(&plain, "usage.drafted_tokens"), 0);
        assert_same_answer(&drafted, &plain);
        n_drafted += message_number(&drafted, "usage.drafted_tokens");
        n_accepted += message_number(&drafted, "usage.accepted_tokens");
    }
    print_message("%s: %.0f of %.0f drafted tokens accepted\n", name, n_accepted, n_drafted);
}

static void assert_family_repeats_itself(struct rig *rig, const char *name)
{
    const char *model = support_tiny_model(name, "q8_0");
    rig->daemon = daemon_start(&rig->broker, model, SETTINGS);
    struct test_message alone = ask(rig, "alone", QUESTION, false), hit = ask(rig, "hit", QUESTION, false);
    assert_int_equal(message_number(&alone, "usage.cached_tokens"), 0);
    assert_true(message_number(&hit, "usage.cached_tokens") > 0);
    assert_same_answer(&hit, &alone);
    assert_speculation_changes_nothing(rig, name);
    daemon_stop(&rig->daemon);

    rig->daemon = daemon_start(&rig->broker, model, WARM_SETTINGS "model.threads: 2");
    double start_ms = monotonic_ms();
    for (int attempt = 0; !ask_in_batch(rig, attempt, &alone); attempt++)
        assert_true(process_keep_waiting(start_ms));
    daemon_stop(&rig->daemon);
}

static void test_every_family_repeats_itself(void **state)
{
    struct rig *rig = rig_start_broker(state, NULL);
    for (const char *const *name = support_tiny_names; *name; name++)
        assert_family_repeats_itself(rig, *name);
}

static void test_first_request_finds_the_system_prompt_cached(void **state)
{
    struct rig *rig = rig_start_broker(state, NULL);
    for (const char *const *name = support_tiny_names; *name; name++) {
        rig->daemon = daemon_start(&rig->broker, support_tiny_model(*name, "q8_0"), WARM_SETTINGS);
        rig_send(rig, "first", SHORT);
        struct test_message final = rig_expect(rig, "first", NULL);
        assert_true(message_number(&final, "usage.cached_tokens") >= 32);
        daemon_stop(&rig->daemon);
    }
}

static void test_telemetry_accounts_for_a_step(void **state)
{
    struct rig *rig =
        rig_start(state, support_tiny_model("qwen3", "q8_0"), WARM_SETTINGS "telemetry.interval: 50ms");
    struct test_message final = ask(rig, "1", QUESTION, true);
    struct test_message telemetry =
        rig_await_telemetry(rig, "cached_tokens_total", message_number(&final, "usage.cached_tokens"));
    assert_int_equal(message_number(&telemetry, "drafted_tokens_total"),
                     message_number(&final, "usage.drafted_tokens"));
    assert_true(message_number(&telemetry, "sample_seconds_total") <
                message_number(&telemetry, "step_seconds_total"));
    assert_true(message_number(&telemetry, "publish_seconds_total") > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_every_family_repeats_itself),
        RIG_TEST(test_first_request_finds_the_system_prompt_cached),
        RIG_TEST(test_telemetry_accounts_for_a_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
