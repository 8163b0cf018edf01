/* From a message to a task's jobs. */
#include <stdlib.h>

#include "base/util.h"
#include "daemon/request/input.h"
#include "schema/pattern.h"
#include "tests/support/checkpoint_copy.h"
#include "tests/support/rig.h"
#include "tests/support/sparkplug.h"

#define BYTES(text) ((struct slice){ text, sizeof(text) - 1 })

static struct config config;
static struct input_reader reader;
static char events[1 << 16]; /* what became of the last message */
static size_t n_jobs, most_job_bytes;

static int release(void **state)
{
    (void)state;
    input_reader_close(&reader);
    reader = (struct input_reader){ 0 };
    config_free(&config);
    return 0;
}

/* Keeps the reader, as a reload does. */
static void load(const char *keys)
{
    const char *path = support_scratch("slmd.yaml"),
               *text = support_format("node: gw\ntasks:\n  t: {%s}\n", keys);
    support_write_file(path, text, strlen(text));
    config_free(&config);
    struct error err;
    if (config_load(&config, path, &err))
        fail_msg("%s", err.text);
    input_reader_configure(&reader, &config);
}

static void note(const char *kind, const char *text)
{
    size_t used = strlen(events);
    snprintf(events + used, sizeof events - used, "%s%s%s", used ? "; " : "", kind, text);
}

/* Notes the prompt, which comes from nothing but what the backlog would store. */
static void on_job(void *context, struct request *job)
{
    (void)context;
    char text[4096];
    size_t n_bytes;
    struct template_values values;
    struct error err;
    n_jobs++;
    most_job_bytes = max_size(most_job_bytes, job->payload.n_bytes + job->item.n_bytes);
    route_job_values(job, config.node, &values);
    if (job->clears) {
        route_reply_topic(job, &config, REPLY_DONE, text);
        note("clear ", text);
    } else if (input_check_job(job, &err) ||
               template_fill(job->subscriber->prompt, &values, text, sizeof text, &n_bytes, &err)) {
        note("error: ", err.text);
    } else {
        note("", text);
    }
}

static void on_filtered(void *context, const struct task *task)
{
    (void)context, (void)task;
    note("-", "");
}

static void on_command(void *context, const char *topic, const char *payload)
{
    (void)context;
    struct sparkplug *sparkplug = sparkplug_new(4096);
    char json[256] = "";
    struct writer writer = { .text = json, .capacity = sizeof json - 1 };
    struct error err;
    assert_int_equal(sparkplug_decode(sparkplug, topic, slice_of(payload), &writer, &err), 0);
    support_assert_contains(json, "[{\"name\": \"Node Control/Rebirth\", \"value\": true}]");
    sparkplug_free(sparkplug);
    note("command ", topic);
}

static const char *send_bytes(const char *topic, struct slice payload)
{
    events[0] = '\0';
    input_read(&reader, &(struct input_message){ .topic = topic,
                                                 .payload = payload,
                                                 .on_job = on_job,
                                                 .on_filtered = on_filtered,
                                                 .on_command = on_command });
    return events;
}

/* Each case is a payload with single quotes, and what becomes of it. */
static void assert_cases(const char *const (*cases)[2], size_t n_cases)
{
    for (size_t i = 0; i < n_cases; i++)
        assert_string_equal(send_bytes("in/7", slice_of(double_quotes(cases[i][0]))), cases[i][1]);
}

static void test_each_steps_into_arrays_and_objects(void **state)
{
    (void)state;
    load("subscribe: in/+, each: 'payload.M|payload[*].M.*.Tags', prompt: \"{payload.site|'?'} {key|'#'} "
         "{item.v|item}\"");
    static const char *const cases[][2] = {
        { "{'M': [{'v': 1.50}, 'b'], 'site': 'S\\u00fc'}", "S\xc3\xbc # 1.50; S\xc3\xbc # b" },
        { "[{'M': [{'Tags': {'a': 1, 'b': {'v': nan}}}, {}]}, 7, {'M': [{'Tags': {'c': 3}}]}]",
          "? a 1; ? b nan; ? c 3" },
        { "{'M': []}", "-" },
        { "[{'Metadata': 1}]", "-" },
        { "12",
          "error: there is no array or object at payload.M|payload[*].M.*.Tags, which is the task's each" },
        { "{'M': [1",
          "error: the task takes items from a JSON payload: invalid JSON at offset 8: it ends too early" },
    };
    assert_cases(cases, COUNT_OF(cases));
}

static void test_a_job_does_not_repeat_its_batch(void **state)
{
    (void)state;
    load("subscribe: in/+, each: payload.M, when: {payload.on: true}, prompt: '{payload.site}{item}'");
    n_jobs = most_job_bytes = 0;
    send_bytes("in/7", slice_of(support_format("{\"M\": [%s0], \"on\": true, \"site\": \"\"}",
                                               rig_repeat("\"Conveyor chain snapped\", ", 999))));
    assert_int_equal(n_jobs, 1000);
    assert_true(most_job_bytes < 50);
}

static void test_when_takes_constants_and_schemas(void **state)
{
    (void)state;
    load("subscribe: in/+, prompt: job, when: {1: 7, payload.a: true, payload.n: {minimum: 500}, payload.r: "
         "2, "
         "payload.s: \"\xc3\xa9\", payload.off: null}");
    static const char *const cases[][2] = {
        { "{'a': true, 'n': 500, 'r': 2.0, 's': '\\u00e9\\u0000', 'x': nan}", "job" },
        { "{'a': true, 'n': 18446744073709551616, 'r': 2, 's': '\xc3\xa9', 'off': null}", "job" },
        { "{'a': true, 'n': 499.9, 'r': 2, 's': '\xc3\xa9'}", "-" },
        { "{'a': true, 'n': NaN, 'r': 2, 's': '\xc3\xa9'}", "-" },
        { "{'a': true, 'r': 2, 's': '\xc3\xa9'}", "-" },
        { "{'a': 0, 'n': 500, 'r': 2, 's': '\xc3\xa9'}", "-" },
        { "{'a': true, 'n': 500, 'r': '3', 's': '\xc3\xa9'}", "-" },
        { "{'a': true, 'n': 500, 'r': 2, 's': '\xc3\xa9', 'off': 0}", "-" },
        { "on", "error: the task takes fields from a JSON payload: invalid JSON at offset 0" },
    };
    assert_cases(cases, COUNT_OF(cases));
    assert_string_equal(send_bytes("in/8", slice_of("on")), "-");
    load("subscribe: in/+, when: {payload: {enum: [ALARM, TRIP]}}");
    assert_cases((const char *const[][2]){ { "TRIP\r\n", "TRIP" }, { "OK", "-" } }, 2);
}

static void test_a_constant_of_the_wrong_type_is_an_error(void **state)
{
    (void)state;
    static const char *const slips[][2] = {
        { "yes", "true" },    { "'true,'", "true" }, { "true", "1" },
        { "true", "\"ON\"" }, { "'2,5'", "2.5" },    { "404", "\"404\"" }
    };
    for (size_t i = 0; i < COUNT_OF(slips); i++) {
        load(support_format("subscribe: in/+, when: {payload.a: %s}", slips[i][0]));
        support_assert_contains(send_bytes("in/7", slice_of(support_format("{\"a\": %s}", slips[i][1]))),
                                "the task's when spells that value as");
        assert_string_equal(send_bytes("in/7", slice_of("{\"a\": false}")), "-");
    }
}

static void test_the_plan_has_room_for_a_pattern_of_when(void **state)
{
    (void)state;
    load("subscribe: in/+, when: {payload.tag: {minLength: 2}}");
    size_t n_bytes = input_reader_bytes(&config);
    load("subscribe: in/+, when: {payload.tag: {pattern: ^P}}");
    assert_true(input_reader_bytes(&config) >= n_bytes + PATTERN_HEAP_BYTES);
}

static void test_dedupe_passes_every_change(void **state)
{
    (void)state;
    load("subscribe: in/+, dedupe: 1h, when: {payload.on: true}, prompt: '{payload.t}', publish: "
         "'out/{payload.id}'");
    static const char *const cases[][2] = {
        { "{'id': 1, 'on': true, 't': 'start', 'at': 1}", "start" },
        { "{'id': 1, 'on': true, 't': 'st\\u0061rt', 'at': 2}", "-" },
        { "{'id': 2, 'on': true, 't': 'start'}", "start" },
        { "{'id': 1, 'on': true, 't': 'stop'}", "stop" },
        { "{'id': 1, 'on': true, 't': 'start'}", "start" },
        { "{'id': 1}", "-" },
        { "{'id': 1, 'on': true, 't': 'start'}", "-" },
        { "{'id': 1, 'on': false}", "-" },
        { "{'id': 1, 'on': true, 't': 'start'}", "start" },
    };
    assert_cases(cases, COUNT_OF(cases));
    load("subscribe: in/+, dedupe: 1ms");
    assert_string_equal(send_bytes("in/7", slice_of("a")), "a");
    for (double sent_ms = monotonic_ms(); monotonic_ms() <= sent_ms + 1;)
        continue;
    assert_string_equal(send_bytes("in/7", slice_of("a")), "a");
}

static void test_a_retained_result_is_cleared_once(void **state)
{
    (void)state;
    load("subscribe: in/+, each: payload, when: {item.on: true}, prompt: '{key}', publish: 'out/{key}', "
         "retain: true");
    static const char *const cases[][2] = {
        { "{'a': {'on': false}, 'b': {'on': true}}",
          "-; clear out/a; b" }, /* it may be from before a restart */
        { "{'a': {'on': false}, 'b': {}}", "-; -" },
        { "{'a': {'on': true}, 'b': {'on': null}, 'c/d': {'on': false}}", "a; -; clear out/b; -" },
        { "{'a': {'on': false}}", "-; clear out/a" },
        { "", "" },
    };
    assert_cases(cases, COUNT_OF(cases));
    load("subscribe: in/+, publish: 'out/{1}', retain: true, dedupe: 1h");
    assert_cases((const char *const[][2]){ { "a", "a" }, { "", "clear out/7" }, { " ", "" }, { "a", "a" } },
                 4);
}

static void test_other_encodings_become_utf8(void **state)
{
    (void)state;
    load("subscribe: in/+, encoding: windows-1252, prompt: '{payload.unit}'");
    assert_string_equal(send_bytes("in/7", BYTES("{\"unit\": \"\xb0"
                                                 "C \x80\"}\0\0\xff\xff")),
                        "\xc2\xb0"
                        "C \xe2\x82\xac");
    assert_string_equal(send_bytes("in/7", BYTES("ab\x81")),
                        "error: the payload is not valid windows-1252: byte 0x81 at offset 2");
    load("subscribe: in/+, encoding: UTF-16BE");
    assert_string_equal(send_bytes("in/7", BYTES("\xfe\xff\0h\x04\x1c\x01\0\0\0\0")), "h\xd0\x9c\xc4\x80");
    assert_string_equal(send_bytes("in/7", BYTES("\0\0\0\0")), "");
    load("subscribe: in/+, when: {payload.a: 1}");
    support_assert_contains(send_bytes("in/7", BYTES("{\"unit\": \"\xb0\"}")), "the task's key encoding");
    assert_string_equal(send_bytes("in/7", BYTES("\xef\xbb\xbf{\"a\": 1}\0\0")), "{\"a\": 1}");
}

static void assert_decoded(const char *topic, const char *name)
{
    assert_string_equal(send_bytes(topic, sparkplug_recorded(name).payload), sparkplug_recorded(name).json);
}

static void test_sparkplug_gives_back_what_pysparkplug_was_given(void **state)
{
    (void)state;
    load("subscribe: spBv1.0/#, input: sparkplug");
    assert_decoded("spBv1.0/g/NBIRTH/n", "aliased_birth");
    assert_decoded("spBv1.0/g/DBIRTH/n/d", "named_birth");
    assert_decoded("spBv1.0/g/NDATA/n", "aliased_data");
    load("subscribe: spBv1.0/#, input: sparkplug, dedupe: 1s");
    assert_decoded("spBv1.0/g/DDATA/n/d", "named_data");
    assert_string_equal(send_bytes("spBv1.0/STATE/host", slice_of("{\"online\": true}")),
                        "{\"online\": true}");
    assert_string_equal(send_bytes("spBv1.0/g/NDATA/n", slice_of("{}")),
                        "error: the payload is not valid Sparkplug B");
    /* A template, whose one metric has a name and a number. */
    assert_string_equal(
        send_bytes("spBv1.0/g/NDATA/n", BYTES("\x12\x0d\x0a\x01T\x92\x01\x07\x12\x05\x0a\x01v\x50\x07")),
        double_quotes("{'metrics': [{'name': 'T', 'value': [{'name': 'v', 'value': 7}]}]}"));
}

static void test_sparkplug_guesses_nothing_without_a_birth(void **state)
{
    (void)state;
    load("subscribe: spBv1.0/g/DDATA/+/+, input: sparkplug, rebirth: true, prompt: "
         "'{payload.metrics.Speed.value}'");
    assert_string_equal(config.tasks->filters[1], "spBv1.0/g/DBIRTH/+/+");
    struct slice speed = sparkplug_recorded("speed_changed").payload;
    assert_string_equal(send_bytes("spBv1.0/g/DBIRTH/n/d", sparkplug_recorded("device_birth").payload), "");
    assert_string_equal(send_bytes("spBv1.0/g/DDATA/n/d", speed), "-1450");
    support_assert_contains(send_bytes("spBv1.0/g/DDATA/n/other", speed), "gives the name of a metric");
    support_assert_contains(events, "; command spBv1.0/g/NCMD/n");
    support_assert_contains(send_bytes("spBv1.0/g/DDATA/n/other", sparkplug_recorded("named_data").payload),
                            "gives the type");
    assert_null(strstr(events, "command"));
    for (int i = 0; i < 200; i++) /* among which some hashes meet */
        support_assert_contains(send_bytes(support_format("spBv1.0/g/DDATA/n%d/d", i), speed), "; command");
    send_bytes("spBv1.0/g/DBIRTH/n/d", slice_of("damaged"));
    support_assert_contains(send_bytes("spBv1.0/g/DDATA/n/d", speed), "gives the name of a metric");
}

static void test_births_that_are_in_use_outlast_the_others(void **state)
{
    (void)state;
    load("subscribe: spBv1.0/g/NDATA/+, input: sparkplug, prompt: '{payload.metrics[0].value}'");
    struct slice birth = sparkplug_recorded("aliased_birth").payload,
                 data = sparkplug_recorded("aliased_data").payload;
    for (int i = 0; i < 4000; i++) {
        char topic[64];
        snprintf(topic, sizeof topic, "spBv1.0/g/NBIRTH/%d", i);
        send_bytes(topic, birth);
        if (i % 1000 == 0)
            assert_string_equal(send_bytes("spBv1.0/g/NDATA/0", data), "-128");
    }
    assert_string_equal(send_bytes("spBv1.0/g/NDATA/0", data), "-128");
    support_assert_contains(send_bytes("spBv1.0/g/NDATA/1", data), "no birth");
}

int main(void)
{
    json_pool_install();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_each_steps_into_arrays_and_objects, release),
        cmocka_unit_test_teardown(test_a_job_does_not_repeat_its_batch, release),
        cmocka_unit_test_teardown(test_when_takes_constants_and_schemas, release),
        cmocka_unit_test_teardown(test_a_constant_of_the_wrong_type_is_an_error, release),
        cmocka_unit_test_teardown(test_the_plan_has_room_for_a_pattern_of_when, release),
        cmocka_unit_test_teardown(test_dedupe_passes_every_change, release),
        cmocka_unit_test_teardown(test_a_retained_result_is_cleared_once, release),
        cmocka_unit_test_teardown(test_other_encodings_become_utf8, release),
        cmocka_unit_test_teardown(test_sparkplug_gives_back_what_pysparkplug_was_given, release),
        cmocka_unit_test_teardown(test_sparkplug_guesses_nothing_without_a_birth, release),
        cmocka_unit_test_teardown(test_births_that_are_in_use_outlast_the_others, release),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
