/* Schemas, tools and documents, from a request or a plant's message to the final, on a tiny model. */
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "base/util.h"
#include "tests/support/checkpoint_copy.h"
#include "tests/support/endless.h"
#include "tests/support/rig.h"
#include "tests/support/tiny.h"

#define SCHEMA                                                                                               \
    "{'type': 'object', 'properties': {'level': {'enum': ['low', 'high']}, 'n': {'const': "                  \
    "9007199254740991}}, 'required': ['level', 'n'], 'additionalProperties': false}"
#define TOOLS                                                                                                \
    "[{'type': 'function', 'function': {'name': 'halt', 'parameters': {'type': 'object', 'properties': "     \
    "{'now': {'type': 'boolean'}}, 'required': ['now']}}}]"

static struct rig *start(void **state, const char *yaml)
{
    return rig_start(state, support_tiny_model("qwen3", "f32"), double_quotes(yaml));
}

static void assert_fits_the_schema(const json_t *answer)
{
    const char *level = NULL;
    json_int_t n = 0;
    assert_int_equal(json_unpack((json_t *)answer, "{ss sI !}", "level", &level, "n", &n), 0);
    assert_true(strcmp(level, "low") == 0 || strcmp(level, "high") == 0);
    assert_int_equal(n, 9007199254740991);
}

static void test_a_schema_gives_json_and_confidence(void **state)
{
    struct rig *rig = start(state, "generation.stop: e");
    static const char *const forms[] = {
        "'schema': " SCHEMA,
        "'response_format': {'type': 'json_schema', 'json_schema': {'name': 'x', 'schema': " SCHEMA "}}",
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        struct test_message done = rig_ask(rig, support_format("'prompt': 'hi', %s", forms[i]), NULL);
        assert_fits_the_schema(message_find(&done, "json"));
        json_t *parsed = json_loads(message_string(&done, "text"), 0, NULL);
        assert_true(json_equal(parsed, message_find(&done, "json")));
        json_decref(parsed);
        double confidence = message_number(&done, "confidence./level");
        assert_true(confidence > 0 && confidence < 1);
    }
    rig_send(rig, "2", double_quotes(support_format("'prompt': 'hi', %s", forms[1])));
    struct test_message again = rig_expect(rig, "2", NULL);
    assert_true(json_is_true(message_find(&again, "replayed")));
    assert_fits_the_schema(message_find(&again, "json"));

    struct test_message closed = rig_ask(
        rig, "'prompt': 'hi', 'max_tokens': 12, 'temperature': 2, 'schema': {'type': 'string'}", NULL);
    assert_true(json_is_string(message_find(&closed, "json")));
}

static void test_an_unusable_schema_is_refused(void **state)
{
    struct rig *rig = start(state, "");
    const char *const cases[][2] = {
        { "'schema': {'type': 'string', 'pattern': '('}", "pattern" },
        { "'schema': {}, 'stop': 'x'", "stop" },
        { "'schema': " SCHEMA ", 'max_tokens': 2", "max_tokens" },
        { support_format("'schema': %s{}%s", rig_repeat("{'items':", 2000), rig_repeat("}", 2000)),
          "schema" },
        { support_format("'schema': {'enum': [%s{}]}", rig_repeat("{},", 10000)), "schema" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct test_message error =
            rig_ask(rig, support_format("'prompt': 'hi', %s", cases[i][0]), "bad_request");
        support_assert_contains(message_string(&error, "error.message"), cases[i][1]);
    }
    rig_assert_serving(rig);
}

static void test_takes_a_schema_as_clients_send_it(void **state)
{
    struct rig *rig = start(state, "");
    struct test_message done =
        rig_ask(rig,
                "'prompt': 'hi', 'max_tokens': 60, 'schema': {'name': 'reading', 'strict': true, 'schema': "
                "{'required': ['on', 'n'], "
                "'properties': {'on': {'type': 'string', 'format': 'date', 'pattern': '^2026-05-0'}, "
                "'n': {'enum': [7], 'format': 'count', 'maximum': 18446744073709551615}}}}",
                NULL);
    support_assert_contains(message_string(&done, "json.on"), "2026-05-0");
    support_assert_contains(json_string_value(json_array_get(json_object_get(done.json, "warnings"), 0)),
                            "format count");
}

static void test_check_tries_each_tasks_schema(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "tasks:\n  t:\n    schema: {type: string, pattern: (}", ":7: tasks.t.schema: " },
        { "tasks:\n  t:\n    schema: " SCHEMA "\n    max_tokens: 2", ":8: tasks.t.max_tokens: " },
        { "tasks:\n  t:\n    tools: [{type: function}]", ":7: tasks.t.tools: " },
        { "tasks:\n  t:\n    schema: {type: integer, maximun: 9}", "did you mean \"maximum\"?" },
        { "generation:\n  schema: {pattern: (}", ":5: generation: " },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *path =
            daemon_configure(support_tiny_model("qwen3", "f32"), "tcp://127.0.0.1:1", cases[i][0]);
        struct support_result result = support_run("%s -c %s --check", support_program("slmd"), path);
        assert_int_equal(result.status, 78);
        support_assert_contains(result.err, cases[i][1]);
    }
}

static void test_bare_json_is_the_answer_or_the_calls(void **state)
{
    struct rig *rig =
        start(state, "tasks:\n  a: {subscribe: a, publish: out/a, output: json, schema: " SCHEMA "}\n"
                     "  b: {subscribe: b, publish: out/b, output: json, tool_choice: {type: function, "
                     "function: {name: halt}}, "
                     "clients: me, tools: " TOOLS "}");
    struct test_client plant = client_open(&rig->broker, false, "out/#");
    client_publish(&plant, "a", "hot");
    assert_fits_the_schema(client_await(&plant, "out/a").json);
    client_publish(&plant, "b", "stop it");
    json_t *calls = client_await(&plant, "out/b").json;
    const char *name = NULL;
    int now;
    assert_int_equal(json_unpack(calls, "[{ss s{sb}}]", "name", &name, "arguments", "now", &now), 0);
    assert_string_equal(name, "halt");

    struct test_message done = rig_ask(rig, "'task': 'b', 'prompt': 'stop it'", NULL);
    assert_string_equal(message_string(&done, "finish_reason"), "tool_calls");
    assert_true(json_equal(calls, message_find(&done, "tool_calls")));
}

/* Bare output has no finish_reason that could tell. */
static void test_bare_json_that_was_cut_short_is_an_error(void **state)
{
    struct rig *rig =
        start(state, "tasks:\n  a: {subscribe: a, publish: out/a, errors: out/e, output: json, clients: me, "
                     "schema: {type: string, maxLength: 2}}");
    struct test_client plant = client_open(&rig->broker, false, "out/#");
    client_publish(&plant, "a", "hot");
    struct test_message error = client_receive(&plant);
    assert_string_equal(error.topic, "out/e");
    assert_string_equal(message_string(&error, "error.code"), "incomplete");
    struct test_message done = rig_ask(rig, "'task': 'a', 'prompt': 'hot'", NULL);
    assert_string_equal(message_string(&done, "finish_reason"), "length");
}

static void index_text(const char *name, const char *text)
{
    support_write_file(support_scratch(name), text, strlen(text));
    assert_int_equal(support_run("%s index -o %s %s", support_program("slmctl"), support_scratch("m.db"),
                                 support_scratch(name))
                         .status,
                     0);
}

static struct test_message source_at(const struct test_message *done, size_t index)
{
    return (struct test_message){ .payload = done->payload,
                                  .json = json_array_get(message_find(done, "sources"), index) };
}

static void test_documents_give_sources_and_follow_the_index(void **state)
{
    index_text("pump.md",
               "# Faults\n\nE-042 means that the motor is hot.\n\n# Oil\n\nChange the oil yearly.\n");
    struct rig *rig =
        start(state, "tasks:\n  m: {documents: m.db, max_tokens: 2, prompt: 'Oil and motor: {payload}'}");
    struct test_message done = rig_ask(rig, "'task': 'm', 'prompt': 'What is E-042?'", NULL);
    struct test_message source = source_at(&done, 0);
    assert_string_equal(message_string(&source, "document"), "pump.md");
    support_assert_contains(message_string(&source, "text"), "the motor is hot");
    assert_null(message_find(&source, "page"));
    struct test_message declined = rig_ask(rig, "'task': 'm', 'prompt': 'Where is the valve?'", "no_sources");
    assert_string_equal(message_string(&declined, "task"), "m");

    index_text("valve.txt", "The valve is behind the cover.\n");
    struct support_result asked = support_run("%s ask --broker %s --task m 'Where is the valve?'",
                                              support_program("slmctl"), rig->broker.url);
    assert_int_equal(asked.status, 0);
    support_assert_contains(asked.err, "source: valve.txt");
    support_assert_contains(
        support_run("%s -c %s --check", support_program("slmd"), rig->daemon.config_path).out,
        "  documents ");
}

static void test_passages_give_way_to_a_short_context(void **state)
{
    for (int i = 0; i < 3; i++)
        index_text(support_format("gear%d.txt", i),
                   support_format("Gearbox %d %s", i, rig_repeat("turns ", 40)));
    struct rig *rig = start(state, "model.context: 400\ntasks:\n  m: {documents: m.db, max_tokens: 2}");
    struct test_message done = rig_ask(rig, "'task': 'm', 'prompt': 'gearbox'", NULL);
    assert_in_range(json_array_size(message_find(&done, "sources")), 1, 2);
    support_assert_contains(done.payload, "passages were left out");

    /* One source that is too long as the search has joined it. */
    index_text("belt.md",
               support_format("# Belt\nTension it.\n# Spares\nA belt %s", rig_repeat("x y ", 220)));
    done = rig_ask(rig, "'task': 'm', 'prompt': 'belt'", NULL);
    support_assert_contains(done.payload, "Tension it.\"");
    support_assert_contains(done.payload, "passages were left out");
}

static void await_trouble(struct test_client *watcher, const char *trouble)
{
    struct test_message status;
    do
        status = client_receive(watcher);
    while (strcmp(message_string(&status, "trouble"), trouble) != 0);
}

static void test_a_half_copied_index_is_passing_trouble(void **state)
{
    index_text("pump.md", "# Faults\n\nE-042 means that the motor is hot.\n");
    struct rig *rig = start(state, "tasks:\n  m: {documents: m.db, max_tokens: 2}");
    struct test_client watcher = client_open(&rig->broker, true, TEST_BASE "/status");
    const char *index = support_scratch("m.db");
    assert_int_equal(support_run("f=%s; cp $f $f.whole && head -c 5000 $f.whole >$f", index).status, 0);
    struct test_message error = rig_ask(rig, "'task': 'm', 'prompt': 'What is E-042?'", "internal");
    assert_true(json_is_true(message_find(&error, "error.retryable")));
    assert_null(strstr(error.payload, "m.db"));
    await_trouble(&watcher, "task m cannot search its documents");
    assert_int_equal(support_run("f=%s; cat $f.whole >$f", index).status, 0);
    await_trouble(&watcher, "");
    rig_ask(rig, "'task': 'm', 'prompt': 'What is E-042?'", NULL);
    client_close(&watcher);
}

/* Stopping the thread that searches makes a search last for as long as the test likes. */
static void test_a_search_stops_no_stream(void **state)
{
    index_text("pump.md", "# Faults\n\nE-042 means that the motor is hot.\n");
    struct rig *rig =
        rig_start(state, support_endless_model(false),
                  ENDLESS_CONFIG "memory.limit: 2GiB\ntasks: {m: {documents: m.db, max_tokens: 2}}");
    rig_occupy(rig, "long");
    const char *found = support_run("cd /proc/%d/task && grep -lx prepare */comm", (int)rig->daemon.pid).out;
    pid_t thread = (pid_t)strtol(found, NULL, 10);
    assert_int_equal(ptrace(PTRACE_SEIZE, thread, NULL, NULL) | ptrace(PTRACE_INTERRUPT, thread, NULL, NULL),
                     0);
    assert_int_equal(waitpid(thread, NULL, __WALL), thread);
    rig_send(rig, "search", "\"task\": \"m\", \"prompt\": \"What is E-042?\"");
    struct test_client reader = client_open(&rig->broker, true, MY_REPLIES "long/stream");
    for (int i = 0; i < 5; i++)
        client_receive(&reader);
    client_close(&reader);
    rig_cancel(rig, "long");
    assert_int_equal(ptrace(PTRACE_DETACH, thread, NULL, NULL), 0);
    rig_expect(rig, "search", NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_a_schema_gives_json_and_confidence),
        RIG_TEST(test_an_unusable_schema_is_refused),
        RIG_TEST(test_takes_a_schema_as_clients_send_it),
        cmocka_unit_test(test_check_tries_each_tasks_schema),
        RIG_TEST(test_bare_json_is_the_answer_or_the_calls),
        RIG_TEST(test_bare_json_that_was_cut_short_is_an_error),
        RIG_TEST(test_documents_give_sources_and_follow_the_index),
        RIG_TEST(test_passages_give_way_to_a_short_context),
        RIG_TEST(test_a_half_copied_index_is_passing_trouble),
        RIG_TEST(test_a_search_stops_no_stream),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
