/* The memory promise: at the smallest limit that --check accepts, with the context and the queue full, the
 * peak resident set stays under the limit and close to it. SLMD_MEMORY_MODEL names one model to try instead,
 * and SLMD_MEMORY_CONTEXT another context than 2048. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/util.h"
#include "tests/support/endless.h"
#include "tests/support/reloading.h"
#include "tests/support/tiny.h"

#define REQUEST_BYTES (256 * KIB)
#define N_SLOTS (64 + 4)
#define MAX_SLACK_BYTES (32 * MIB)

static void skip_under_sanitizers(void)
{
    if (rig_has_sanitizer()) {
        print_message("skipped: a sanitizer has memory of its own\n");
        skip();
    }
}

/* Sends start, as many of `unit` as make it a request of the largest size, and end. */
static void send_largest(struct rig *rig, const char *start, const char *unit, const char *end)
{
    size_t room = REQUEST_BYTES - strlen(start) - strlen(end);
    client_publish(&rig->client, MY_REQUESTS,
                   support_format("%s%s%*s%s", start, rig_repeat(unit, room / strlen(unit)),
                                  (int)(room % strlen(unit)), "", end));
}

static void send_worst_shapes(struct rig *rig)
{
    send_largest(rig, "{\"id\":\"tree\",\"a\":[", "{},", "{}]}");
    rig_expect(rig, "tree", "too_large");
    send_largest(rig, "{\"id\":\"chat\",\"messages\":[", "{\"role\":\"user\",\"content\":\"a\"},",
                 "{\"role\":\"user\",\"content\":\"a\"}]}");
    rig_expect(rig, "chat", "context_overflow");
    send_largest(rig, "{\"id\":\"word\",\"prompt\":\"", "a", "\"}");
    rig_expect(rig, "word", "context_overflow");
    send_largest(rig, "{\"id\":\"deep\",\"a\":", "[", "");
    rig_expect(rig, "deep", "bad_request");
    client_publish(&rig->client, MY_REQUESTS, rig_repeat("a", 4 * REQUEST_BYTES - KIB));
    rig_expect(rig, NULL, "too_large");
}

static void send_schema(struct rig *rig, size_t n_objects)
{
    rig_send(
        rig, "schema",
        support_format(SHORT ",\"schema\":{\"const\":1,\"examples\":[%s{}]}", rig_repeat("{},", n_objects)));
}

/* The engine makes a tree of its own from a schema: about the largest that it takes, and one far larger. */
static void send_worst_schemas(struct rig *rig)
{
    send_schema(rig, 2000);
    rig_expect(rig, "schema", NULL);
    send_schema(rig, 16000);
    support_assert_contains(rig_expect(rig, "schema", "bad_request").payload, "too large");
}

/* All have one id, so they run one after another, behind the request of that id that fills the context. */
static void fill_queue(struct rig *rig)
{
    for (int i = 0; i < N_SLOTS + 8; i++)
        send_largest(
            rig,
            support_format("{\"id\":\"full\",\"prompt\":\"hi\",\"max_tokens\":1,\"seed\":%d,\"a\":\"", i),
            "x", "\"}");
}

/* A digit and a space are each a token in every vocabulary. */
static void send_whole_context(struct rig *rig, int context)
{
    rig_send(rig, "full",
             support_format("\"raw\":true,\"prompt\":\"%s\",\"max_tokens\":8",
                            rig_repeat(" 1", (size_t)context / 2 - 3)));
}

static void assert_plan_true_and_tight(void **state, const char *model)
{
    skip_under_sanitizers();
    const char *chosen = getenv("SLMD_MEMORY_CONTEXT");
    int context = chosen ? (int)strtol(chosen, NULL, 10) : 2048;
    struct rig *rig = rig_start_broker(state, NULL);
    uint64_t limit_bytes = rig_start_at_smallest_limit(
        rig, model, rig->broker.url, support_format("model.context: %d\nmodel.threads: 2", context));
    send_worst_shapes(rig);
    send_worst_schemas(rig);

    /* A real model on a busy machine takes minutes over a whole context. */
    setsockopt(rig->client.fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ .tv_sec = 400 },
               sizeof(struct timeval));
    /* Held, so that even a tiny model meets the whole burst at once. */
    kill(rig->daemon.pid, SIGSTOP);
    send_whole_context(rig, context);
    fill_queue(rig);
    kill(rig->daemon.pid, SIGCONT);
    int n_busy = 0, most_tokens = 0;
    for (int i = 0; i < 1 + N_SLOTS + 8; i++) {
        struct test_message final = rig_next_final(rig);
        if (strstr(final.payload, "\"busy\""))
            n_busy++;
        else
            most_tokens =
                (int)max_size((size_t)most_tokens, (size_t)message_number(&final, "usage.prompt_tokens"));
    }
    uint64_t peak_bytes = rig_memory(rig, "VmHWM");
    print_message("limit %.0f MiB, VmHWM %.1f MiB; %d prompt tokens, %d told busy\n",
                  (double)limit_bytes / MIB, (double)peak_bytes / MIB, most_tokens, n_busy);
    assert_in_range(most_tokens, context - 8, context);
    assert_in_range(peak_bytes, limit_bytes - MAX_SLACK_BYTES, limit_bytes);
}

static void test_tiny_model(void **state)
{
    assert_plan_true_and_tight(state, support_tiny_model("qwen3", "f32"));
}

static void test_real_model(void **state)
{
    const char *chosen = getenv("SLMD_MEMORY_MODEL");
    assert_plan_true_and_tight(state, chosen ? chosen : support_download("smollm2-135m-q4_k_m.gguf"));
}

/* Of every ten, one is cancelled, one has a deadline that it can hardly meet, and one is bad. No two prompts
 * are the same, and they fill up to three pages. */
static void send_mixed(struct rig *rig, int number, uint64_t *random)
{
    static const char *const kinds[] = { "\"max_tokens\": 400", "\"max_tokens\": 400, \"timeout_ms\": 3",
                                         "\"top_p\": 2",        "\"stream\": false",
                                         "\"priority\": 5",     "\"stop\": \"e\"",
                                         "\"seed\": -1",        "\"raw\": true",
                                         "\"temperature\": 0",  "\"speculate\": false" };
    const char *client = support_format("c%u", support_random(random) % 16),
               *id = support_format("%d", number);
    size_t kind = (size_t)number % COUNT_OF(kinds);
    rig_send_as(rig, client, id,
                support_format("\"prompt\": \"%d%s\", %s", number,
                               rig_repeat("~", support_random(random) % 40), kinds[kind]));
    if (kind == 0)
        client_publish(&rig->client, support_format(TEST_BASE "/cancel/%s", client), id);
}

static void test_mixed_load_gets_one_final_each_in_flat_memory(void **state)
{
    enum { N_REQUESTS = 2000, N_SETTLING = 500, N_UNDER_WAY = 48 };
    struct rig *rig = rig_start_broker(state, NULL);
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); /* the kernel may round an arena up to a huge page at any time */
    uint64_t limit_bytes = rig_start_at_smallest_limit(
        rig, support_endless_model(false), rig->broker.url,
        "model.context: 1024\nqueue: {retry_window: 100ms, max_request_size: 1KiB}\n"
        "generation: {max_tokens: 6, top_k: 8, system: Be brief.}\ntelemetry.interval: 100ms");
    prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0);
    uint64_t random = 1, settled_bytes = 0;
    bool has_final[N_REQUESTS] = { false };
    for (int n_sent = 0, n_ended = 0; n_ended < N_REQUESTS; n_ended++) {
        while (n_sent < N_REQUESTS && n_sent < n_ended + N_UNDER_WAY)
            send_mixed(rig, n_sent++, &random);
        struct test_message final = rig_next_final(rig);
        long number = strtol(message_string(&final, "id"), NULL, 10);
        assert_false(has_final[number]);
        has_final[number] = true;
        if (number % 10 > 2)
            assert_string_equal(message_string(&final, "type"), "done");
        if (n_ended == N_SETTLING)
            settled_bytes = rig_memory(rig, "RssAnon");
    }
    struct test_message telemetry = rig_await_telemetry(rig, "requests_total", N_REQUESTS);
    assert_true(message_number(&telemetry, "errors_cancelled_total") > 0);
    assert_true(message_number(&telemetry, "errors_expired_total") > 0);
    rig_await_telemetry(rig, "kv_used_bytes", 0);
    rig_assert_serving(rig);

    uint64_t last_bytes = rig_memory(rig, "RssAnon"), peak_bytes = rig_memory(rig, "VmHWM");
    print_message(
        "limit %.0f MiB, VmHWM %.2f MiB; RssAnon %.2f MiB after %d requests and %.2f MiB after %d\n",
        (double)limit_bytes / MIB, (double)peak_bytes / MIB, (double)settled_bytes / MIB, N_SETTLING,
        (double)last_bytes / MIB, N_REQUESTS);
    if (rig_has_sanitizer())
        return;
    assert_true(peak_bytes < limit_bytes);
    assert_true(last_bytes < settled_bytes + 512 * KIB);
}

static long count_descriptors(const struct rig *rig)
{
    return strtol(support_run("ls /proc/%d/fd | wc -l", (int)rig->daemon.pid).out, NULL, 10);
}

/* Requests come before, during and after each switch, with the queue's memory in use. Returns VmHWM. */
static uint64_t roll_out_in_turn(struct rig *rig, const char *model, const char *source, int n_rollouts)
{
    for (int i = 0; i < n_rollouts; i++) {
        assert_int_equal(support_run("cp %s %s.new && mv %s.new %s", source, model, model, model).status, 0);
        for (int j = 0; j < 3; j++) {
            rig_send(rig, support_format("%d-%d", i, j), SHORT);
            if (j == 0)
                kill(rig->daemon.pid, SIGHUP);
            else if (j == 1)
                reloading_await_lines(rig, "switching", i + 1);
        }
        for (int j = 0; j < 3; j++)
            rig_expect(rig, NULL, NULL);
        reloading_await_lines(rig, "reloaded", i + 1);
    }
    reloading_await_info(rig, "model.sha256",
                         support_format("%.64s", support_run("sha256sum %s", model).out));
    return rig_memory(rig, "VmHWM");
}

static void test_rollout_never_holds_both_models(void **state)
{
    skip_under_sanitizers();
    const char *source = support_download("smollm2-135m-q4_k_m.gguf"), *model = support_scratch("model.gguf");
    struct rig *rig = rig_start_broker(state, NULL);
    assert_int_equal(support_run("cp %s %s", source, model).status, 0);
    uint64_t limit_bytes = rig_start_at_smallest_limit(rig, model, rig->broker.url,
                                                       "model.context: 64\nqueue.max_request_size: 1KiB");
    uint64_t peak_bytes = roll_out_in_turn(rig, model, source, 2);
    print_message("limit %.0f MiB, VmHWM %.1f MiB after two rollouts\n", (double)limit_bytes / MIB,
                  (double)peak_bytes / MIB);
    assert_in_range(peak_bytes, limit_bytes - MAX_SLACK_BYTES, limit_bytes);
}

static void test_reloads_leave_nothing_behind(void **state)
{
    skip_under_sanitizers();
    const char *model = support_endless_model(false);
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); /* a huge page comes or goes with a mapping's address */
    struct rig *rig = rig_start(state, model, "");
    prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0);
    uint64_t settled_bytes = 0;
    long n_descriptors = 0;
    for (int i = 0; i < 120; i++) { /* every fourth takes a switch */
        const char *yaml = support_format(
            "model.context: %d\ntasks: {a: {subscribe: in/%d, system: '%0100d'}}", 4096 + i / 4 % 2, i, i);
        reloading_send(rig, model, yaml);
        reloading_await_info(rig, "reloads", support_format("%d", i + 1));
        rig_assert_serving(rig);
        if (i == 19) {
            settled_bytes = rig_memory(rig, "VmRSS");
            n_descriptors = count_descriptors(rig);
        }
    }
    uint64_t rss_bytes = rig_memory(rig, "VmRSS");
    print_message("RSS %.2f MiB after 20 reloads and %.2f MiB after 120\n", (double)settled_bytes / MIB,
                  (double)rss_bytes / MIB);
    assert_in_range(rss_bytes, 0, settled_bytes + 512 * KIB);
    assert_in_range(count_descriptors(rig), 0, n_descriptors + 1); /* it may be reading /proc */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_tiny_model),
        RIG_TEST(test_real_model),
        RIG_TEST(test_mixed_load_gets_one_final_each_in_flat_memory),
        RIG_TEST(test_rollout_never_holds_both_models),
        RIG_TEST(test_reloads_leave_nothing_behind),
    };
    if (getenv("SLMD_MEMORY_MODEL"))
        cmocka_set_test_filter("test_real_model");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
