/* Pools of real daemons behind one broker, and slmctl load. */
#include <signal.h>
#include <string.h>

#include "base/util.h"
#include "tests/support/endless.h"
#include "tests/support/process.h"
#include "tests/support/rig.h"

#define POOL "slm/line"
#define N_MEMBERS 3

static struct test_daemon members[N_MEMBERS];

/* The members are named 0, 1 and 2. The first of them speaks MQTT 3.1.1. */
static struct rig *start_pool(void **state, int n_members, const char *yaml)
{
    struct rig *rig = rig_start_broker(state, NULL);
    client_close(&rig->client);
    rig->client = client_open(&rig->broker, true, "slm/+/response/#");
    const char *model = support_endless_model(false);
    for (int i = 0; i < n_members; i++) {
        const char *own = support_format("node: %d\nmqtt.pool: line\nmqtt.version: %s\n" ENDLESS_CONFIG "%s",
                                         i, i ? "5" : "3.1.1", yaml);
        members[i] = daemon_spawn(daemon_configure(model, rig->broker.url, own), NULL);
        daemon_await_node(&rig->broker, support_format("%d", i), "up");
    }
    return rig;
}

static int stop_pool(void **state)
{
    for (int i = 0; i < N_MEMBERS; i++)
        daemon_stop(&members[i]);
    return rig_teardown(state);
}

static void send_to(struct rig *rig, const char *base, int id, const char *fields)
{
    client_publish(&rig->client, support_format("%s/request/me", base),
                   support_format("{\"id\": %d, %s}", id, fields));
}

static const char *slmctl(const struct rig *rig, const char *command, const char *arguments)
{
    return support_format("%s %s --broker %s %s", support_program("slmctl"), command, rig->broker.url,
                          arguments);
}

/* The report is the first line. */
static struct test_message read_report(const char *text)
{
    return (struct test_message){ .payload = text, .json = json_loads(text, JSON_DISABLE_EOF_CHECK, NULL) };
}

static void test_members_share_requests_and_keep_their_own_topics(void **state)
{
    struct rig *rig = start_pool(state, N_MEMBERS, "");
    bool has_answered[N_MEMBERS] = { false };
    for (int id = 0; id < N_MEMBERS; id++) {
        send_to(rig, POOL, id, SHORT);
        struct test_message final = rig_expect(rig, support_format("%d", id), NULL);
        assert_string_equal(final.topic, support_format(POOL "/response/me/%d", id));
        has_answered[message_string(&final, "node")[0] - '0'] = true;
    }
    assert_true(has_answered[0] && has_answered[1] && has_answered[2]);
    send_to(rig, "slm/1", 7, SHORT);
    assert_string_equal(rig_expect(rig, "7", NULL).topic, "slm/1/response/me/7");

    struct support_result result = support_run("%s", slmctl(rig, "ask", "Why?"));
    support_assert_contains(result.err, "1 (up, in the pool line)");
}

static void test_full_member_says_busy_and_every_member_hears_a_cancel(void **state)
{
    struct rig *rig = start_pool(state, 2, "queue: {parallel: 1, max_waiting: 0}");
    send_to(rig, POOL, 1, ENDLESS_REQUEST);
    struct test_message token = client_await(&rig->client, POOL "/response/me/1/stream");
    send_to(rig, POOL, 2, SHORT);
    rig_expect(rig, "2", NULL);
    send_to(rig, POOL, 3, SHORT);
    struct test_message busy = rig_expect(rig, "3", "busy");
    assert_string_equal(message_string(&busy, "node"), message_string(&token, "node"));

    send_to(rig, POOL, 4, SHORT); /* so that it is the full member's turn again */
    rig_expect(rig, "4", NULL);
    struct support_result result = support_run("%s", slmctl(rig, "ask", "--node line -n 2 Why?"));
    support_assert_contains(result.err, "trying again");
    assert_int_equal(result.status, 0);
    rig_expect(rig, NULL, "busy");
    rig_expect(rig, NULL, NULL);
    client_publish(&rig->client, POOL "/cancel/me", "1");
    rig_expect(rig, "1", "cancelled");
}

/* The silence is too long to wait out, so it is the member's will that must bring the retry about. */
static void test_ask_moves_on_when_its_member_dies(void **state)
{
    struct rig *rig = start_pool(state, 2, "");
    struct test_daemon asker = { .log_path = process_new_file("ask.log") };
    asker.pid = process_spawn(slmctl(rig, "ask", "--node line --silence 500 -n 500000 go"), asker.log_path);
    struct test_message token = client_receive(&rig->client);
    const char *first = message_string(&token, "node");
    daemon_end(&members[first[0] - '0'], SIGKILL);
    while (strcmp(message_string(&token, "node"), first) == 0)
        token = client_receive(&rig->client);
    assert_int_equal(daemon_end(&asker, SIGINT), 130);
    rig_expect(rig, NULL, "cancelled");
}

/* The victim is held from the start, so that it surely dies with requests in its hands. */
static void test_every_request_is_answered_although_a_member_is_killed(void **state)
{
    struct rig *rig = start_pool(state, N_MEMBERS, "queue: {parallel: 2, max_waiting: 2}");
    const char *finals_path = support_scratch("finals"), *out_path = process_new_file("load.log");
    kill(members[1].pid, SIGSTOP);
    pid_t load = process_spawn(
        slmctl(
            rig, "load",
            support_format(
                "--node line --clients 12 --requests 300 -n 8 --silence 1 --retries 100 --json --finals %s",
                finals_path)),
        out_path);
    for (int i = 0; i < 6; i++)
        rig_next_final(rig);
    daemon_end(&members[1], SIGKILL);
    while (!strstr(rig_next_final(rig).topic, "-299")) /* the last id, however slow the machine */
        continue;
    assert_int_equal(process_end(load, 0), 0);

    struct test_message report = read_report(support_read_file(out_path, NULL));
    print_message("%s", report.payload);
    assert_int_equal(message_number(&report, "done"), 300);
    assert_int_equal(message_number(&report, "completion_tokens"), 300 * 8);
    assert_true(message_number(&report, "retries") > 0);
    assert_true(message_number(&report, "nodes.0") + message_number(&report, "nodes.2") == 300);
    json_decref(report.json);
    assert_string_equal(support_run("grep '\"done\"' %s | cut -d, -f2 | sort -u | wc -l", finals_path).out,
                        "300\n");
}

/* Killed, the broker sends no wills; stopped politely, it does. The members are held meanwhile, so that load
 * cannot finish early. */
static void test_load_outlives_restarts_of_the_broker(void **state)
{
    struct rig *rig = start_pool(state, 2, "");
    struct test_daemon load = { .log_path = process_new_file("load.log") };
    load.pid = process_spawn(slmctl(rig, "load", "--node line --clients 8 --requests 600 -n 32 --json"),
                             load.log_path);
    static const int signals[] = { SIGKILL, SIGTERM };
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        for (int k = 0; k < 30; k++)
            rig_next_final(rig);
        for (int k = 0; k < 2; k++)
            kill(members[k].pid, SIGSTOP);
        client_close(&rig->client);
        process_end(rig->broker.pid, signals[i]);
        broker_start(&rig->broker);
        rig->client = client_open(&rig->broker, true, "slm/+/response/#");
        for (int k = 0; k < 2; k++)
            kill(members[k].pid, SIGCONT);
    }
    while (!strstr(rig_next_final(rig).topic, "-599")) /* the last id, however slow the machine */
        continue;
    assert_int_equal(daemon_end(&load, 0), 0);
    const char *log = support_read_file(load.log_path, NULL);
    support_assert_contains(log, "reconnecting.");
    support_assert_contains(strstr(log, "reconnecting.") + 1, "reconnecting.");
    support_assert_contains(log, "\"done\": 600,");
}

static struct support_result load_prompts(const struct rig *rig, const char *text, const char *arguments)
{
    const char *path = support_scratch("prompts");
    support_write_file(path, text, strlen(text));
    return support_run("%s --prompts %s", slmctl(rig, "load", arguments), path);
}

static void test_load_reports_a_mix_of_prompts(void **state)
{
    struct rig *rig = rig_start(state, support_endless_model(false), "generation.top_k: 8");
    static const char mix[] =
        "\xef\xbb\xbf{\"prompt\": \"a\", \"max_tokens\": 30, \"stream\": false, \"id\": 1}\r\n\r\nWhy?";
    struct support_result result = load_prompts(rig, mix, "--clients 40 --requests 50 -n 10 --json");
    assert_int_equal(result.status, 0);
    struct test_message report = read_report(result.out);
    assert_int_equal(message_number(&report, "nodes." TEST_NODE), 50);
    assert_int_equal(message_number(&report, "completion_tokens"), 25 * 30 + 25 * 10);
    assert_true(message_number(&report, "ttft_ms.p50") < message_number(&report, "latency_ms.p99"));
    assert_true(message_number(&report, "latency_ms.max") <= message_number(&report, "wall_s") * 1e3 + 1);
    assert_true(message_number(&report, "total_decode_tok_s") >=
                message_number(&report, "stream_decode_tok_s"));
    json_decref(report.json);

    result = load_prompts(rig, "[\n \"Why?\",\n {\"prompt\": \"a\", \"max_tokens\": 5}\n]\n",
                          "--requests 2 -n 1 --json");
    support_assert_contains(result.out, "\"completion_tokens\": 6,");
    assert_int_equal(load_prompts(rig, "[ALARM] Why?", "--requests 1 -n 1").status, 0);

    result = load_prompts(rig, "Why?\n{\"prompt\": 1}\n", "--requests 4 -n 1");
    assert_int_equal(result.status, 1);
    support_assert_contains(result.out, "bad_request 2");
    support_assert_contains(result.err, "2 of 4 requests failed, the first with bad_request: prompt must be");
}

static void test_load_refuses_bad_input_and_times_out(void **state)
{
    struct rig *rig = rig_start(state, support_endless_model(false), ENDLESS_CONFIG);
    const struct {
        const char *prompts, *arguments, *message;
    } cases[] = {
        { "a\n{\"prompt\": \n", "", "prompts:2: " },
        { "caf\xe9\n", "", "prompts:1: not valid UTF-8" },
        { "[\"a\",\n\"b\",]", "", "prompts:2: " },
        { "[\"a\", 1]", "", "entry 2 is no prompt" },
        { " \n", "", "holds no prompt" },
        { "a", "--node other", "there is no node other" },
        { "a", "--finals /", "cannot write /" },
        { "{" ENDLESS_REQUEST "}", "--node gw --requests 1 --timeout 2", "the first with timeout" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct support_result result = load_prompts(rig, cases[i].prompts, cases[i].arguments);
        support_assert_contains(result.err, cases[i].message);
        assert_int_equal(result.status, 1);
    }
    rig_expect(rig, NULL, "cancelled");
}

#define POOL_TEST(test) cmocka_unit_test_setup_teardown(test, rig_setup, stop_pool)

int main(void)
{
    const struct CMUnitTest tests[] = {
        POOL_TEST(test_members_share_requests_and_keep_their_own_topics),
        POOL_TEST(test_full_member_says_busy_and_every_member_hears_a_cancel),
        POOL_TEST(test_ask_moves_on_when_its_member_dies),
        POOL_TEST(test_every_request_is_answered_although_a_member_is_killed),
        POOL_TEST(test_load_outlives_restarts_of_the_broker),
        RIG_TEST(test_load_reports_a_mix_of_prompts),
        RIG_TEST(test_load_refuses_bad_input_and_times_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
