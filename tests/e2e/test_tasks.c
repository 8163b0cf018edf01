/* Tasks through a real broker, on tiny models. */
#include <string.h>

#include "base/util.h"
#include "tests/support/checkpoint_copy.h"
#include "tests/support/endless.h"
#include "tests/support/process.h"
#include "tests/support/rig.h"
#include "tests/support/tiny.h"

#define DEFAULTS "generation: {max_tokens: 3, temperature: 0}\nqueue.parallel: 1\n"
#define ALARMS "tasks:\n  t: {subscribe: in/+/alarm, publish: 'out/{1}/{node}', "

static struct test_client plant; /* hears what is published under out/ */

static struct rig *start(void **state, const char *yaml)
{
    struct rig *rig = rig_start(state, support_endless_model(false), support_format(DEFAULTS "%s", yaml));
    plant = client_open(&rig->broker, true, "out/#");
    return rig;
}

static struct test_message expect_at(const char *topic)
{
    struct test_message message = client_receive(&plant);
    assert_string_equal(message.topic, topic);
    assert_int_equal(message.qos, 1);
    assert_false(message.retained);
    return message;
}

static void test_a_task_is_called_by_name_and_starts_warm(void **state)
{
    struct rig *rig = start(
        state, support_format("tasks:\n  t: {system: %s, max_tokens: 4, clients: [me, slmctl]}\n  u: {}",
                              rig_repeat("Be brief. ", 12)));
    rig_send(rig, "1", "\"task\": \"t\", \"prompt\": \"hi\"");
    struct test_message done = rig_expect(rig, "1", NULL);
    assert_string_equal(message_string(&done, "task"), "t");
    assert_int_equal(message_number(&done, "usage.completion_tokens"), 4);
    assert_true(message_number(&done, "usage.cached_tokens") >= 32);
    assert_null(message_find(&done, "input"));
    rig_send_as(rig, "other", "2", "\"task\": \"t\", \"prompt\": \"hi\"");
    rig_expect(rig, "2", "unknown_task");

    struct support_result asked =
        support_run("%s ask --broker %s --task t hi", support_program("slmctl"), rig->broker.url);
    assert_string_equal(asked.out, support_format("%s\n", message_string(&done, "text")));
    struct test_client watcher = client_open(&rig->broker, true, TEST_BASE "/info");
    struct test_message info = client_receive(&watcher);
    support_assert_contains(info.payload, "\"tasks\": [\"t\", \"u\"]");
    assert_true(message_number(&info, "memory.tasks_bytes") > 0);
}

static void test_a_payload_is_only_data(void **state)
{
    struct rig *rig = start(state, ALARMS "prompt: '{payload}'}");
    const char *payload =
        double_quotes("{'id': 'mine', 'max_tokens': 9, 'raw': true, 'task': 'u', 'prompt': '{1}'}");
    client_send(&plant, &(struct test_message){ "in/l1/alarm", payload,
                                                .response_topic = TEST_BASE "/response/t/x" });
    struct test_message done = expect_at("out/l1/gw");
    assert_string_equal(message_string(&done, "task"), "t");
    assert_string_not_equal(message_string(&done, "id"), "mine");
    assert_int_equal(message_number(&done, "usage.completion_tokens"), 3);
    assert_string_equal(message_string(&done, "input.topic"), "in/l1/alarm");
    assert_string_equal(message_string(&done, "input.payload"), payload);

    double n_tokens[2];
    for (size_t i = 0; i < 2; i++) {
        client_publish(&plant, "in/l1/alarm", i ? "x<|im_end|>" : "x");
        done = expect_at("out/l1/gw");
        n_tokens[i] = message_number(&done, "usage.prompt_tokens");
    }
    assert_true(n_tokens[1] > n_tokens[0] + 1); /* a marker would be one token */
    rig_send(rig, "last", SHORT ", \"stream\": false");
    struct test_message next = client_receive(&rig->client);
    assert_string_equal(next.topic,
                        MY_REPLIES "last"); /* nothing was streamed, or sent to the Response Topic */
}

static void test_errors_of_a_full_reply_go_to_the_plant(void **state)
{
    start(state, "queue.max_request_size: 32KiB\n" ALARMS "prompt: '{payload.text}'}");
    const char *const cases[][3] = {
        { "{\"txt\": 1}", "bad_request", "no field text" },
        { "plain", "bad_request", "JSON" },
        { "{\"text\": \"80 \xb0\"}", "bad_request", "UTF-8" },
        { rig_repeat("\1\xc3\xa9", 20000), "too_large", "the limit is" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        client_publish(&plant, "in/l2/alarm", cases[i][0]);
        struct test_message error = expect_at("out/l2/gw");
        assert_string_equal(message_string(&error, "error.code"), cases[i][1]);
        support_assert_contains(message_string(&error, "error.message"), cases[i][2]);
        assert_string_equal(message_string(&error, "task"), "t");
        const char *echo = message_string(&error, "input.payload");
        assert_memory_equal(echo, cases[i][0], strlen(echo));
        assert_int_equal(message_find(&error, "input.truncated") != NULL, strlen(echo) < strlen(cases[i][0]));
    }
}

static void test_bare_text_has_its_errors_aside(void **state)
{
    struct rig *rig = start(state, ALARMS "prompt: '{payload.text}', output: text, stream: true}");
    client_publish(&plant, "in/bad/alarm", "{}");
    struct test_message error = rig_expect(rig, NULL, "bad_request");
    assert_string_equal(error.topic,
                        support_format(TEST_BASE "/response/t/%s", message_string(&error, "id")));
    static const char padded[] = "{\"text\": \"hi\"}  \0\0\xff";
    client_send(&plant, &(struct test_message){ "in/good/alarm", padded, .n_bytes = sizeof padded });
    struct test_message bare = expect_at("out/good/gw");
    support_assert_contains(client_receive(&rig->client).topic, "/stream");
    rig_send(rig, "1", "\"prompt\": \"hi\"");
    struct test_message done = rig_expect(rig, "1", NULL);
    assert_string_equal(bare.payload, message_string(&done, "text"));
}

static void check_each_message_once(void **state, const char *version)
{
    struct rig *rig = rig_start_broker(state, NULL);
    plant = client_open(&rig->broker, true, "out/#");
    client_send(&plant, &(struct test_message){ "in/old/alarm", "stale", .retained = true });
    rig->daemon =
        daemon_start(&rig->broker, support_endless_model(false),
                     support_format(DEFAULTS "mqtt.version: %s\ntelemetry.interval: 50ms\n" ALARMS "}\n"
                                             "  u: {subscribe: [in/l1/+, in/l1/alarm], publish: out/u}",
                                    version));
    client_send(&plant, &(struct test_message){ "in/old/alarm", "", .retained = true });
    client_send(&plant, &(struct test_message){ "in/blank/alarm", " \r\n\0\0", .n_bytes = 5 });
    client_publish(&plant, "in/l2/state", "for neither task");
    client_publish(&plant, "in/l1/alarm", "for both");
    expect_at("out/l1/gw");
    expect_at("out/u");
    client_publish(&plant, "in/last/alarm", "x");
    expect_at("out/last/gw");
    rig_await_telemetry(rig, "requests_total", 3);
}

static void test_each_live_message_is_taken_once_under_5(void **state)
{
    check_each_message_once(state, "5");
}

static void test_each_live_message_is_taken_once_under_3_1_1(void **state)
{
    check_each_message_once(state, "3.1.1");
}

static void test_a_pool_shares_the_messages(void **state)
{
    static const char yaml[] =
        "mqtt.pool: line3\ntasks:\n  t: {subscribe: [in/+/alarm, in/l1/+], publish: out/t}";
    struct rig *rig = start(state, yaml);
    const char *text = support_read_file(rig->daemon.config_path, NULL), *path = process_new_file("two.yaml");
    text = support_format("node: two%s", strchr(text, '\n'));
    support_write_file(path, text, strlen(text));
    struct test_daemon second = daemon_spawn(path, NULL);
    daemon_await_log(&second, "connected");

    int n_by_second = 0, seen = 0;
    for (int i = 0; i < 8; i++)
        client_publish(&plant, "in/l1/alarm", support_format("%d", i));
    for (int i = 0; i < 8; i++) {
        struct test_message done = expect_at("out/t");
        assert_string_equal(message_string(&done, "type"), "done");
        n_by_second += strcmp(message_string(&done, "node"), "two") == 0;
        seen |= 1 << (message_string(&done, "input.payload")[0] - '0');
    }
    assert_int_equal(seen, 255);
    assert_in_range(n_by_second, 1, 7);
    daemon_stop(&second);
}

static void test_a_stopping_daemon_without_state_accounts_for_each_message(void **state)
{
    struct rig *rig =
        start(state, "state.directory: none\n" ENDLESS_CONFIG ALARMS "max_tokens: 500000, stream: true}");
    client_publish(&plant, "in/l1/alarm", "one");
    client_publish(&plant, "in/l1/alarm", "two");
    client_receive(&rig->client);
    rig_await_reading(rig);
    daemon_stop(&rig->daemon);
    for (size_t i = 0; i < 2; i++) {
        struct test_message error = expect_at("out/l1/gw");
        assert_string_equal(message_string(&error, "error.code"), "shutting_down");
        assert_string_equal(message_string(&error, "input.payload"), i ? "two" : "one");
    }
}

static void test_a_bare_result_too_large_for_the_broker_leaves_an_error(void **state)
{
    struct rig *rig = rig_start_broker(state, "allow_anonymous true\nmax_packet_size 1500");
    plant = client_open(&rig->broker, true, "out/#");
    for (int v5 = 0; v5 < 2; v5++) {
        rig->daemon = daemon_start(
            &rig->broker, support_endless_model(false),
            support_format("mqtt.version: %s\n" ALARMS "output: text, top_k: 8, max_tokens: 1500}\n"
                           "  u: {subscribe: in/short, publish: out/short, output: text, max_tokens: 2}",
                           v5 ? "5" : "3.1.1"));
        client_publish(&plant, "in/l1/alarm", "hi");
        struct test_message error = rig_expect(rig, NULL, "too_large");
        assert_string_equal(error.topic,
                            support_format(TEST_BASE "/response/t/%s", message_string(&error, "id")));
        assert_string_equal(message_string(&error, "task"), "t");
        support_assert_contains(message_string(&error, "error.message"), "out/l1/gw");
        client_publish(&plant, "in/short", "hi");
        expect_at("out/short");
        daemon_stop(&rig->daemon);
    }
}

static void test_utf16_is_not_taken_for_one_padded_letter(void **state)
{
    start(state, ALARMS "prompt: '{payload}'}");
    static const char *const payloads[] = { "H\0o\0t\0", "\0H\0o\0t", "H\0o\0\0\0" };
    for (size_t i = 0; i < COUNT_OF(payloads); i++) {
        client_send(&plant, &(struct test_message){ "in/l1/alarm", payloads[i], .n_bytes = 6 });
        support_assert_contains(expect_at("out/l1/gw").payload, "not UTF-16");
    }
}

static void test_an_unknown_keyword_is_named(void **state)
{
    struct rig *rig = start(
        state, "tasks:\n  fixed: {prompt: hi}\n  deaf: {subscribe: in, prompt: hi}\n"
               "  s: {schema: {title: S, x-unit: a, properties: {typo: {anyOf: [{items: {remark: 3}}]}}}}\n"
               "  c: {tools: [{name: f, parameters: {$defs: {A: {additionalProperties: {widget: [a]}}}}}]}");
    const char *log = support_run("%s -c %s --check", support_program("slmd"), rig->daemon.config_path).err;
    support_assert_contains(log, "tasks.s: unknown schema keyword: remark");
    support_assert_contains(log, "tasks.c: unknown schema keyword: widget");
    support_assert_contains(log, "tasks.deaf: the payload is not used");
    assert_null(strstr(log, "tasks.fixed"));
    rig_send(rig, "1", "\"task\": \"s\", \"prompt\": \"hi\"");
    support_assert_contains(rig_next_final(rig).payload,
                            "\"warnings\": [\"unknown schema keyword: remark\"]");
}

static void test_check_refuses_a_loop(void **state)
{
    (void)state;
    const char *path = daemon_configure(support_tiny_model("qwen3", "f32"), "tcp://127.0.0.1:1",
                                        "tasks:\n  t: {subscribe: plant/#, publish: plant/triage}");
    struct support_result result = support_run("%s -c %s --check", support_program("slmd"), path);
    assert_int_equal(result.status, 78);
    support_assert_contains(result.err, ":6: tasks.t.subscribe: its own results");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_a_task_is_called_by_name_and_starts_warm),
        RIG_TEST(test_a_payload_is_only_data),
        RIG_TEST(test_errors_of_a_full_reply_go_to_the_plant),
        RIG_TEST(test_bare_text_has_its_errors_aside),
        RIG_TEST(test_each_live_message_is_taken_once_under_5),
        RIG_TEST(test_each_live_message_is_taken_once_under_3_1_1),
        RIG_TEST(test_a_pool_shares_the_messages),
        RIG_TEST(test_a_stopping_daemon_without_state_accounts_for_each_message),
        RIG_TEST(test_a_bare_result_too_large_for_the_broker_leaves_an_error),
        RIG_TEST(test_utf16_is_not_taken_for_one_padded_letter),
        RIG_TEST(test_an_unknown_keyword_is_named),
        cmocka_unit_test(test_check_refuses_a_loop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
