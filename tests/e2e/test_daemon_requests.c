/* Requests and replies, through a real broker. */
#include <string.h>

#include "base/util.h"
#include "tests/support/endless.h"
#include "tests/support/process.h"
#include "tests/support/rig.h"
#include "tests/support/tiny.h"

#define SAMPLED "\"prompt\": \"hi\", \"temperature\": 2, \"top_k\": 20, \"top_p\": 1"

/* The final, after checking that the stream before it is in order and adds up to it. */
static struct test_message receive_answer(struct rig *rig, const char *id)
{
    const char *text = "", *thinking = "";
    struct test_message message = client_receive(&rig->client);
    for (int seq = 0; strcmp(message_string(&message, "type"), "token") == 0; seq++) {
        assert_string_equal(message.topic, support_format(MY_REPLIES "%s/stream", id));
        assert_int_equal(message.qos, 0);
        assert_int_equal(message_number(&message, "seq"), seq);
        if (message_find(&message, "thinking"))
            thinking = support_format("%s%s", thinking, message_string(&message, "thinking"));
        else
            text = support_format("%s%s", text, message_string(&message, "text"));
        message = client_receive(&rig->client);
    }
    assert_string_equal(message.topic, support_format(MY_REPLIES "%s", id));
    assert_string_equal(message_string(&message, "text"), text);
    assert_string_equal(message_find(&message, "thinking") ? message_string(&message, "thinking") : "",
                        thinking);
    return message;
}

static const char *ask(struct rig *rig, const char *members)
{
    rig_send(rig, "q", members);
    struct test_message final = receive_answer(rig, "q");
    return message_string(&final, "text");
}

static void test_stream_and_final(void **state)
{
    struct rig *rig = rig_start(state, support_endless_model(false), "");
    client_publish(&rig->client, MY_REQUESTS,
                   "{\"id\": 42, \"max_tokens\": 300, \"temprature\": 1, " SAMPLED "}");
    struct test_message final = receive_answer(rig, "42");
    assert_string_equal(message_string(&final, "id"), "42");
    assert_string_equal(message_string(&final, "node"), TEST_NODE);
    assert_string_equal(message_string(&final, "model"), "tiny-qwen3");
    assert_string_equal(message_string(&final, "finish_reason"), "length");
    assert_int_equal(message_number(&final, "seed"), 42);
    assert_int_equal(message_number(&final, "usage.completion_tokens"), 300);
    static const char *const positive[] = { "usage.prompt_tokens", "timing.total_ms", "timing.prefill_tok_s",
                                            "timing.decode_tok_s", "memory.rss_bytes" };
    for (size_t i = 0; i < COUNT_OF(positive); i++)
        assert_true(message_number(&final, positive[i]) > 0);
    assert_true(message_number(&final, "timing.queue_ms") <= message_number(&final, "timing.ttft_ms"));
    assert_true(message_number(&final, "timing.ttft_ms") <= message_number(&final, "timing.total_ms"));
    assert_true(message_number(&final, "memory.peak_rss_bytes") <=
                message_number(&final, "memory.limit_bytes"));
    support_assert_contains(final.payload, "\"warnings\": [\"unknown field: temprature\"]");

    rig_send(rig, "quiet", "\"stream\": false, " SAMPLED);
    assert_string_equal(client_receive(&rig->client).topic, MY_REPLIES "quiet");
    assert_null(strstr(support_read_file(rig->daemon.log_path, NULL), message_string(&final, "text")));
}

static void test_plain_text_from_a_3_1_1_requester(void **state)
{
    struct rig *rig = rig_start(state, support_tiny_model("llama", "f32"), "generation.max_tokens: 4");
    struct test_client plc = client_open(&rig->broker, false, TEST_BASE "/response/default/+");
    client_send(&plc, &(struct test_message){ TEST_BASE "/request", "Why?\0\xff\0", .n_bytes = 7 });
    struct test_message final = client_receive(&plc);
    client_close(&plc);
    assert_string_equal(message_string(&final, "type"), "done");
    assert_string_equal(final.topic,
                        support_format(TEST_BASE "/response/default/%s", message_string(&final, "id")));
}

static double cached_tokens(struct rig *rig, const char *client, const char *prompt)
{
    rig_send_as(rig, client, "c", support_format("\"prompt\": \"%s\", \"max_tokens\": 1", prompt));
    struct test_message final = rig_expect(rig, "c", NULL);
    return message_number(&final, "usage.cached_tokens");
}

static void test_clients_share_only_the_configured_prompt(void **state)
{
    struct rig *rig =
        rig_start(state, support_tiny_model("llama", "f32"),
                  "generation.system: You watch over the pumps of a plant.\nqueue.retry_window: 0");
    static const char secret[] = "The code for the safe in the control room is 4711.";
    double n_configured = cached_tokens(rig, "alice", secret);
    assert_true(n_configured > 10);
    assert_true(cached_tokens(rig, "mallory", secret) == n_configured);
    assert_true(cached_tokens(rig, "alice", secret) > n_configured + 10);
}

/* Random weights spell broken characters all the time. */
static void test_every_family_streams_whole_characters(void **state)
{
    struct rig *rig = rig_start_broker(state, NULL);
    for (const char *const *name = support_tiny_names; *name; name++) {
        rig->daemon = daemon_start(&rig->broker, support_tiny_model(*name, "f32"), "");
        assert_true(strlen(ask(rig, SAMPLED ", \"seed\": 7")) > 0);
        daemon_stop(&rig->daemon);
    }
}

static void test_seed_and_stop_strings(void **state)
{
    struct rig *rig = rig_start(state, support_endless_model(false), "generation.max_tokens: 100");
    const char *whole = ask(rig, SAMPLED);
    assert_string_not_equal(ask(rig, "\"seed\": 7, " SAMPLED), whole);

    const char *stop = support_format("%.9s", whole + 50);
    assert_string_equal(ask(rig, support_format("\"stop\": [\"#\", \"%s\"], " SAMPLED, stop)),
                        support_format("%.*s", (int)(strstr(whole, stop) - whole), whole));
    /* The answer ends inside this one, so its start is held back and must then be let go. */
    assert_string_equal(ask(rig, support_format("\"stop\": \"%s#\", " SAMPLED, whole + strlen(whole) - 5)),
                        whole);

    rig_send(rig, "q", "\"seed\": -1, " SAMPLED);
    struct test_message random = receive_answer(rig, "q");
    assert_string_equal(ask(rig, support_format("\"seed\": %.0f, " SAMPLED, message_number(&random, "seed"))),
                        message_string(&random, "text"));
}

static void test_thoughts_come_apart(void **state)
{
    struct rig *rig = rig_start(state, support_endless_model(true), "");
    bool has_thought = false;
    for (int seed = 0; seed < 200 && !has_thought; seed++) {
        rig_send(rig, "t",
                 support_format("\"prompt\": \"hi\", \"think\": true, \"temperature\": 10, \"top_k\": 30, "
                                "\"top_p\": 1, \"seed\": %d",
                                seed));
        struct test_message final = receive_answer(rig, "t");
        assert_null(strstr(final.payload, "think>"));
        has_thought = message_find(&final, "thinking") && message_string(&final, "text")[0];
    }
    assert_true(has_thought);
    daemon_stop(&rig->daemon);

    rig->daemon = daemon_start(&rig->broker, support_endless_model(false), "model.chat_format: chatml");
    rig_send(rig, "t", "\"think\": true, " SAMPLED);
    support_assert_contains(receive_answer(rig, "t").payload, "think is ignored");
}

static void test_each_bad_request_gets_its_error(void **state)
{
    struct rig *rig = rig_start(state, support_tiny_model("qwen3", "f32"),
                                "model.context: 64\nqueue.max_request_size: 32KiB");
    const struct {
        const char *payload, *id, *code, *message;
    } cases[] = {
        { "", NULL, "bad_request", "empty" },
        { "{\"id\": \"a\", \"prompt\": ", "a", "bad_request", "invalid JSON" },
        { "{\"id\": \"a\", \"prompt\": \"\\é\"}", "a", "bad_request", "invalid JSON" },
        { "{\"id\": \"a\", \"prompt\": \"\xc3\x28\"}", "a", "bad_request", "not valid UTF-8" },
        { "{\"id\": \"a\", \"prompt\": \"b\", \"max_tokens\": \"9\"}", "a", "bad_request", "max_tokens" },
        { "{\"id\": \"a/#\", \"prompt\": \"b\"}", NULL, "bad_request", "id must be" },
        { "{\"id\": \"a\\u0001\", \"prompt\": \"b\"}", NULL, "bad_request", "control character" },
        { support_format("{\"%s\": 1}", rig_repeat("€", 100)), NULL, "bad_request", "neither prompt" },
        { support_format("{\"a\": %s", rig_repeat("[", 3000)), NULL, "bad_request", "depth" },
        { rig_repeat("~", 500), NULL, "context_overflow", " tokens; the context holds 64" },
        { support_format("{\"prompt\": \"%s\", \"id\": 7}", rig_repeat("x", 40000)), "7", "too_large",
          "has 40023 bytes; the limit is 32768" },
        { support_format("{\"a\": [%s{}], \"id\": 8}", rig_repeat("{},", 10000)), "8", "too_large",
          "too many JSON values" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        client_publish(&rig->client, MY_REQUESTS, cases[i].payload);
        struct test_message final = rig_expect(rig, cases[i].id, cases[i].code);
        support_assert_contains(message_string(&final, "error.message"), cases[i].message);
        assert_true(json_is_false(message_find(&final, "error.retryable")));
        rig_assert_serving(rig);
    }
    client_publish(&rig->client, MY_REQUESTS "/deeper", "{\"id\": 9, \"prompt\": \"b\"}");
    assert_string_equal(rig_expect(rig, "9", "bad_request").topic, MY_REPLIES "9");
    client_publish(&rig->client, support_format(TEST_BASE "/request/%s", rig_repeat("c", 5000)), "b");
    support_assert_contains(rig_expect(rig, NULL, "bad_request").topic, "/response/default/");
    rig_assert_serving(rig);
}

static void test_response_topic_and_correlation(void **state)
{
    struct rig *rig =
        rig_start(state, support_endless_model(false), "mqtt.response_prefixes: ['scada/{client}/']");
    struct test_client scada = client_open(&rig->broker, true, "scada/#");
    struct test_message request = { MY_REQUESTS, "{" SAMPLED "}", .response_topic = "scada/me/in",
                                    .correlation = "a\0b", .n_correlation_bytes = 3 };
    for (int streams = 0; streams < 2; streams++) {
        client_send(&scada, &request);
        struct test_message reply = client_receive(&scada);
        assert_string_equal(message_string(&reply, "type"), streams ? "token" : "done");
        assert_string_equal(reply.topic, "scada/me/in");
        assert_int_equal(reply.n_correlation_bytes, 3);
        assert_memory_equal(reply.correlation, "a\0b", 3);
        request.payload = "{\"stream\": true, " SAMPLED "}";
    }
    client_close(&scada);

    const char *const forbidden[] = { "plant/valve", "scada/you/in", MY_REQUESTS,
                                      support_format(MY_REPLIES "%s", rig_repeat("/", 250)) };
    for (size_t i = 0; i < COUNT_OF(forbidden); i++) {
        request.response_topic = forbidden[i];
        client_send(&rig->client, &request);
        assert_int_equal(rig_expect(rig, NULL, "forbidden_topic").n_correlation_bytes, 3);
    }
    rig_assert_serving(rig);
    assert_null(strstr(support_read_file(rig->daemon.log_path, NULL), "lost"));
}

static void test_retained_requests_are_ignored(void **state)
{
    struct rig *rig = rig_start_broker(state, NULL);
    client_send(&rig->client, &(struct test_message){ MY_REQUESTS, "{stale", .retained = true });
    for (int v5 = 0; v5 < 2; v5++) {
        rig->daemon =
            daemon_start(&rig->broker, support_tiny_model("qwen3", "f32"), v5 ? "" : "mqtt.version: 3.1.1");
        rig_assert_serving(rig);
        daemon_stop(&rig->daemon);
    }
}

static void test_info_and_telemetry(void **state)
{
    struct rig *rig =
        rig_start(state, support_endless_model(false), "telemetry.interval: 50ms\nmemory.limit: 1GiB");
    struct test_client monitor = client_open(&rig->broker, true, TEST_BASE "/info");
    struct test_message info = client_receive(&monitor);
    client_close(&monitor);
    assert_true(info.retained);
    assert_string_equal(message_string(&info, "model.family"), "qwen3");
    assert_int_equal(message_number(&info, "context"), 4096);
    assert_int_equal(message_number(&info, "memory.limit_bytes"), 1024 * MIB);
    for (char *keys = support_format("version model.name model.quantization model.bytes cpu threads "
                                     "kv_pool_tokens memory.weights_bytes limits tasks pool");
         keys;)
        assert_non_null(message_find(&info, strsep(&keys, " ")));

    struct test_message telemetry = rig_await_telemetry(rig, "requests_total", 0);
    assert_null(message_find(&telemetry, "ttft_p50_ms"));
    rig_assert_serving(rig);
    client_publish(&rig->client, MY_REQUESTS, "{");
    telemetry = rig_await_telemetry(rig, "errors_bad_request_total", 1);
    assert_int_equal(message_number(&telemetry, "requests_total"), 2);
    assert_int_equal(message_number(&telemetry, "errors_total"), 1);
    assert_int_equal(message_number(&telemetry, "completion_tokens_total"), 2);
    assert_string_equal(message_string(&telemetry, "boot_id"), message_string(&info, "boot_id"));
    for (char *keys = support_format(
             "node model timestamp_ms uptime_s ready_ms rss_bytes peak_rss_bytes limit_bytes kv_used_bytes "
             "major_faults cpu_seconds_total reconnects_total queue_depth active_requests errors_busy_total "
             "prompt_tokens_total cached_tokens_total ttft_p50_ms ttft_p95_ms prefill_tok_s decode_tok_s");
         keys;)
        assert_non_null(message_find(&telemetry, strsep(&keys, " ")));
}

static void test_real_model_answers_the_stock_clients(void **state)
{
    struct rig *rig = rig_start(state, support_download("smollm2-135m-q4_k_m.gguf"),
                                "telemetry.interval: 100ms\ngeneration: {temperature: 0, max_tokens: 16}");
    struct test_daemon viewer = { .log_path = process_new_file("sub.log") };
    viewer.pid =
        process_spawn(support_format("mosquitto_sub -p %d -v -t 'slm/#'", rig->broker.port), viewer.log_path);
    daemon_await_log(&viewer, TEST_BASE "/telemetry {");
    assert_int_equal(support_run("mosquitto_pub -p %d -t " MY_REQUESTS " -m 'What is the capital of France?'",
                                 rig->broker.port)
                         .status,
                     0);
    struct test_message final = rig_expect(rig, NULL, NULL);
    support_assert_contains(message_string(&final, "text"), "Paris");
    daemon_await_log(&viewer, "/stream {\"type\": \"token\"");
    daemon_await_log(&viewer, final.payload);
    daemon_stop(&viewer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_stream_and_final),
        RIG_TEST(test_plain_text_from_a_3_1_1_requester),
        RIG_TEST(test_clients_share_only_the_configured_prompt),
        RIG_TEST(test_every_family_streams_whole_characters),
        RIG_TEST(test_seed_and_stop_strings),
        RIG_TEST(test_thoughts_come_apart),
        RIG_TEST(test_each_bad_request_gets_its_error),
        RIG_TEST(test_response_topic_and_correlation),
        RIG_TEST(test_retained_requests_are_ignored),
        RIG_TEST(test_info_and_telemetry),
        RIG_TEST(test_real_model_answers_the_stock_clients),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
