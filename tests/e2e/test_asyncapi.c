/* Provokes every kind of message from real daemons, and holds the recording against docs/asyncapi.yaml. */
#include <signal.h>
#include <string.h>

#include "base/util.h"
#include "daemon/request/result.h"
#include "tests/support/checkpoint_copy.h"
#include "tests/support/endless.h"
#include "tests/support/manuals.h"
#include "tests/support/process.h"
#include "tests/support/rig.h"
#include "tests/support/tiny.h"

#define SCHEMA "{'type': 'object', 'properties': {'level': {'enum': ['low', 'high']}}, 'required': ['level']}"
#define THINKS "'think': true, 'temperature': 10, 'top_k': 30"
#define TASKS                                                                                                \
    "tasks:\n"                                                                                               \
    "  manual: {documents: m.db, max_tokens: 2}\n"                                                           \
    "  a: {subscribe: taskInput/data, publish: taskOutput/done, max_tokens: 2, prompt: '{payload.x}'}\n"     \
    "  b: {subscribe: taskInput/data, publish: taskOutput/error, prompt: '{payload.missing}'}\n"             \
    "  c: {subscribe: taskInput/data, publish: taskOutput/bareJson, output: json, prompt: '{payload.x}', "   \
    "schema: " SCHEMA "}\n"                                                                                  \
    "  d: {subscribe: taskInput/data, publish: taskOutput/bareText, output: text, prompt: '{payload.x}', "   \
    "max_tokens: 2}\n"                                                                                       \
    "  e: {subscribe: taskInput/data, publish: taskOutput/done, each: payload.list, prompt: '{item}', "      \
    "min_certainty: 0.01, schema: " SCHEMA "}\n"

static struct test_client recorder;
static FILE *recording;

static void record(const struct test_message *message)
{
    json_t *line = json_pack("{ss ss% si sb}", "topic", message->topic, "payload", message->payload,
                             message->n_bytes, "qos", message->qos, "retained", message->retained);
    assert_int_equal(json_dumpf(line, recording, 0), 0);
    fputc('\n', recording);
    json_decref(line);
}

/* Up to and with the next message on the topic that has the text. */
static void record_until(const char *topic, const char *text)
{
    struct test_message message;
    double start_ms = monotonic_ms();
    do {
        if (monotonic_ms() - start_ms > PATIENCE_MS)
            fail_msg("%s does not come on %s", text, topic);
        message = client_receive(&recorder);
        record(&message);
    } while (strcmp(message.topic, topic) != 0 || !strstr(message.payload, text));
}

/* The daemon must know every field that the document has. */
static void send_good_requests(struct rig *rig)
{
    static const char *const requests[] = {
        SHORT ", 'system': 'Be brief.', 'stop': ['zz'], 'temperature': 1, 'top_k': 9, 'top_p': 0.9, "
              "'min_p': 0.1, 'repeat_penalty': 1.1, 'seed': -1, 'stream': false, 'think': false, "
              "'speculate': false, 'timeout_ms': 600000, 'priority': 9",
        SHORT ", 'raw': true, 'stop': 'zz', 'messages': null, 'seed': null",
        "'prompt': 'hi', 'schema': " SCHEMA,
        "'prompt': 'hi', 'response_format': {'type': 'json_schema', 'json_schema': {'schema': " SCHEMA "}}",
        "'prompt': 'hi', 'response_format': {'type': 'json_object', 'schema': " SCHEMA "}",
        "'prompt': 'hi', 'tool_choice': {'type': 'function', 'name': 'f'}, 'tools': [{'type': 'function', "
        "'function': {'name': 'f', 'description': 'F', 'strict': true, 'parameters': {'type': 'object', "
        "'properties': {}}}}]",
        "'max_tokens': 2, 'messages': [{'role': 'user', 'content': [{'type': 'text', 'text': 'hi'}]}, "
        "{'role': 'assistant', 'tool_calls': [{'id': 'c', 'name': 'f', 'arguments': {}}]}, "
        "{'role': 'tool', 'tool_call_id': 'c', 'content': 'ok'}]",
        "'model': 'any', 'max_completion_tokens': 2, 'presence_penalty': 1, 'frequency_penalty': -1, "
        "'seed': 18446744073709551614, 'messages': [{'role': 'developer', 'content': 'Be brief.'}, "
        "{'role': 'user', 'content': 'hi'}, {'role': 'assistant', 'content': 'Well,'}]",
        SHORT ", 'parallel_tool_calls': false, 'tools': [{'name': 'f', 'inputSchema': {}}], 'tool_choice': "
              "{'type': 'allowed_tools', 'allowed_tools': {'mode': 'auto', 'tools': [{'name': 'f'}]}}",
        SHORT
        ", 'tools': [{'name': 'f'}], 'tool_choice': {'type': 'allowed_tools', 'mode': 'auto', 'tools': []}",
        "'prompt': 'hi', 'tools': [{'type': 'custom', 'name': 'f', 'input_schema': {}}], "
        "'tool_choice': {'type': 'tool', 'name': 'f', 'disable_parallel_tool_use': true}",
        "'task': 'manual', 'prompt': 'What is E-042?'",
        "'task': 'manual', 'document': 'valve.pdf', 'prompt': 'Where is the valve?'",
    };
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        struct test_message done = rig_ask(rig, requests[i], NULL);
        assert_null(message_find(&done, "warnings"));
    }
    for (int i = 0; i < 2; i++) {
        rig_send(rig, "twice", SHORT);
        rig_expect(rig, "twice", NULL);
    }
    client_publish(&rig->client, TEST_BASE "/request", "Why?");
    rig_expect(rig, NULL, NULL);
}

/* What the daemon refuses or warns of, the document must refuse. */
static void send_bad_requests(struct rig *rig)
{
    static const char *const requests[] = {
        "'prompt': 1",
        "'prompt': 'hi', 'messages': [{'role': 'user', 'content': 'hi'}]",
        "'messages': [{'role': 'boss', 'content': 'hi'}]",
        "'prompt': 'hi', 'max_tokens': 0, 'colour': 1",
        SHORT ", 'priority': 10",
        SHORT ", 'temperature': 11",
        SHORT ", 'stop': ''",
        SHORT ", 'tools': [{}]",
        SHORT ", 'tools': [{'name': 'f', 'params': {}}]",
        SHORT ", 'presence_penalty': 3",
    };
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        rig_send_as(rig, "careless", "bad", double_quotes(requests[i]));
        rig_expect(rig, "bad", "bad_request");
    }
    rig_send_as(rig, "careless", "odd", SHORT ", \"colour\": 1");
    rig_expect(rig, "odd", NULL);
    rig_ask(rig, support_format("'prompt': '%s'", rig_repeat("x", 40000)), "too_large");
    rig_ask(rig, support_format("'prompt': '%s'", rig_repeat("1 ", 2000)), "context_overflow");
    rig_ask(rig, SHORT ", 'task': 'none'", "unknown_task");
    rig_ask(rig, "'task': 'manual', 'prompt': 'zebra'", "no_sources");
}

static void use_other_topics(struct rig *rig)
{
    struct test_message request = { MY_REQUESTS, "{" SHORT "}", .response_topic = "valve/open" };
    client_send(&rig->client, &request);
    rig_expect(rig, NULL, "forbidden_topic");
    request.response_topic = "responseTopic/done";
    client_send(&rig->client, &request);
    record_until("responseTopic/done", "");
    client_publish(
        &rig->client, "taskInput/data",
        support_format("{\"x\": \"hot\", \"list\": [\"a\"], \"padding\": \"%s\"}", rig_repeat("x", 17000)));
    record_until("taskOutput/bareText", "");
}

static void record_answers(struct rig *rig)
{
    manuals_write("pump.md", "# Faults\n\nE-042 means that the motor is hot.\n");
    manuals_write_pdf("valve.pdf", "The valve is behind the cover.", "");
    manuals_index("-o m.db pump.md valve.pdf");
    rig->daemon = daemon_start(
        &rig->broker, support_tiny_model("qwen3", "f32"),
        double_quotes("model.context: 1024\ngeneration.max_tokens: 64\ntelemetry.interval: 500ms\n"
                      "mqtt.response_prefixes: [responseTopic/]\n"
                      "queue: {max_request_size: 32KiB, parallel: 1}\n" TASKS));
    record_until(TEST_BASE "/info", "sha256");
    send_good_requests(rig);
    send_bad_requests(rig);
    use_other_topics(rig);
    record_until(TEST_BASE "/telemetry", "ttft_p50_ms");
    support_write_file(rig->daemon.config_path, "colour: red\n", 12);
    kill(rig->daemon.pid, SIGHUP);
    record_until(TEST_BASE "/info", "reload_error");
    for (size_t i = 0; i < 2; i++) {
        struct test_client latecomer = client_open(&rig->broker, false, i ? "slm/+/info" : "slm/+/status");
        struct test_message retained = client_receive(&latecomer);
        record(&retained);
        client_close(&latecomer);
    }
    daemon_end(&rig->daemon, SIGKILL);
    record_until(TEST_BASE "/status", "connection lost");
}

static void record_interruptions(struct rig *rig)
{
    rig->daemon = daemon_start(&rig->broker, support_endless_model(true),
                               ENDLESS_CONFIG "mqtt.pool: line\nqueue: {parallel: 1, max_waiting: 1}\n");
    client_publish(&rig->client, "slm/line/request/me",
                   double_quotes("{'id': 1, " ENDLESS_REQUEST ", " THINKS "}"));
    record_until("slm/line/response/me/1/stream", "\"thinking\"");
    record_until("slm/line/response/me/1/stream", "\"text\"");
    rig_ask(rig, SHORT ", 'timeout_ms': 1", "expired");
    rig_send(rig, "waits", ENDLESS_REQUEST);
    rig_ask(rig, SHORT, "busy");
    rig_cancel(rig, "waits");
    client_publish(&rig->client, "slm/line/cancel/me", "{\"id\": 1}");
    record_until("slm/line/response/me/1", "cancelled");
    rig_ask(rig, "'prompt': 'go', 'max_tokens': 200, " THINKS, NULL);
    rig_occupy(rig, "last");
    daemon_stop(&rig->daemon);
    record_until(TEST_BASE "/status", "stopped");
}

/* Debian's own Python is the one that has the modules of its packages. */
static struct support_result check(const char *path)
{
    return support_run("/usr/bin/python3 tests/e2e/check_asyncapi.py docs/asyncapi.yaml %s", path);
}

static void assert_notices_changes(const char *path)
{
    static const char *const changes[][2] = {
        { "s/rss_bytes/ram_bytes/", "/telemetry: as telemetry, : 'rss_bytes' is a required property" },
        { "s/can_think/colour/", "/info: as info, model: Additional properties are not allowed ('colour'" },
        { "s/no_sources\\\\/no_idea\\\\/", "error.code: 'no_idea' is not one of" },
        { "s/replayed\\\\/repeated\\\\/", "never seen: #/components/schemas/done/properties/replayed" },
        { "/\\/status/s/\"qos\": 1/\"qos\": 0/", "/status: QoS 0" },
        { "s/line.cancel/line\\/abort/", "slm/line/abort/me: no channel" },
    };
    const char *script = "", *changed = support_scratch("changed");
    for (size_t i = 0; i < COUNT_OF(changes); i++)
        script = support_format("%s -e '%s'", script, changes[i][0]);
    assert_int_equal(support_run("(sed %s %s >%s)", script, path, changed).status, 0);
    struct support_result result = check(changed);
    for (size_t i = 0; i < COUNT_OF(changes); i++)
        support_assert_contains(result.out, changes[i][1]);
    assert_int_equal(result.status, 1);
}

static void real_messages_agree_with_the_document(void **state)
{
    struct rig *rig = rig_start_broker(state, NULL);
    const char *path = support_scratch("recording");
    recorder = client_open(&rig->broker, true, "#");
    recording = fopen(path, "we");
    assert_non_null(recording);
    record_answers(rig);
    record_interruptions(rig);
    /* Some cannot be provoked at will, so each code is also put into an error of the usual shape. */
    for (enum result_code code = 0; code < N_RESULT_CODES; code++) {
        const char *error = double_quotes(
            support_format("{'type': 'error', 'id': '1', 'node': 'gw', 'timestamp_ms': 1, 'error': "
                           "{'code': '%s', 'message': '', 'retryable': true}}",
                           result_code_name(code)));
        record(&(struct test_message){ MY_REPLIES "1", error, strlen(error), .qos = 1 });
    }
    assert_int_equal(fclose(recording), 0);
    client_close(&recorder);

    struct support_result result = check(path);
    printf("%s%s", result.out, result.err);
    assert_int_equal(result.status, 0);
    assert_notices_changes(path);
}

int main(void)
{
    const struct CMUnitTest tests[] = { RIG_TEST(real_messages_agree_with_the_document) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
