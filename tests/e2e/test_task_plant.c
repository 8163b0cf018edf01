/* A plant's payloads in and its results out, through a real broker. The model is tiny, so these tests look at
 * where a result goes and at its shape, also in the shipped recipes. */
#include <string.h>

#include "base/util.h"
#include "tests/support/checkpoint_copy.h"
#include "tests/support/endless.h"
#include "tests/support/rig.h"
#include "tests/support/sparkplug.h"

#define DEFAULTS "generation: {max_tokens: 24, temperature: 0}\nmodel.context: 1024\n"
#define CHOICE "schema: {type: object, properties: {a: {enum: [x, y]}}, required: [a]}"

static struct test_client plant;

static void start_daemon(struct rig *rig, const char *yaml, const char *filter)
{
    plant = client_open(&rig->broker, true, filter);
    rig->daemon =
        daemon_start(&rig->broker, support_endless_model(false), support_format(DEFAULTS "%s", yaml));
}

static struct rig *start(void **state, const char *keys)
{
    struct rig *rig = rig_start_broker(state, NULL);
    start_daemon(rig, support_format("tasks:\n  t: {subscribe: in/+, %s}\n", keys), "out/#");
    return rig;
}

static void start_recipe(struct rig *rig, const char *name, const char *filter)
{
    const char *yaml = support_read_file(support_format("conf/examples/%s.yaml", name), NULL);
    start_daemon(rig, strstr(yaml, "\ntasks:\n"), filter);
}

/* A client of its own, so that the plant's has nothing on its way while it waits for an acknowledgement. */
static void publish(struct rig *rig, const char *topic, const char *payload)
{
    client_publish(&rig->client, topic, double_quotes(payload));
}

static void publish_case(struct rig *rig, const char *name, int line, bool retained)
{
    json_t *item = json_loads(support_run("sed -n %dp conf/examples/%s.jsonl", line, name).out, 0, NULL);
    char payload[2048] = "";
    json_dumpb(json_object_get(item, "input"), payload, sizeof payload - 1, 0);
    client_send(&rig->client, &(struct test_message){ json_string_value(json_object_get(item, "topic")),
                                                      payload, .retained = retained });
    json_decref(item);
}

static struct test_message expect_at(const char *topic)
{
    struct test_message message = client_receive(&plant);
    if (strcmp(message.topic, topic) != 0)
        fail_msg("expected %s, but %s has %s", topic, message.topic, message.payload);
    return message;
}

static bool is_retained(struct rig *rig, const char *topic)
{
    struct test_client late = client_open(&rig->broker, true, topic);
    client_publish(&rig->client, topic, "probe");
    bool retained = client_receive(&late).retained;
    client_close(&late);
    assert_string_equal(expect_at(topic).payload, "probe");
    return retained;
}

static void test_a_payload_stays_text_in_the_output(void **state)
{
    struct rig *rig =
        start(state, CHOICE ", publish: out/r, prompt: '{payload.t}', output: {id: 7, n: '{payload.n}', "
                            "t: '{payload.t}', s: '<{payload.t}> {payload.o}', in: ['{payload.o}', "
                            "'{payload.none}', '', 0.1], a: '{json.a}', whole: '{json}', job: '{id}', "
                            "at: '{time}', c: '{certainty}'}");
    publish(rig, "in/1", "{'t': '\\', \\'a\\': {id}\\n', 'n': 0.50, 'o': {'k\\'': [NaN]}}");
    struct test_message result = expect_at("out/r");
    support_assert_contains(result.payload,
                            double_quotes("{'id': 7, 'n': 0.50, 't': '\\', \\'a\\': {id}\\n', "));
    support_assert_contains(result.payload, double_quotes("'in': [{'k\\'': [null]}, null, '', 0.1]"));
    assert_string_equal(message_string(&result, "s"), "<\", \"a\": {id}\n> {\"k\\\"\": [null]}");
    assert_string_equal(message_string(&result, "a"), message_string(&result, "whole.a"));
    assert_int_equal(strlen(message_string(&result, "at")), strlen("2026-01-01T00:00:00.000Z"));
    assert_non_null(strchr(message_string(&result, "job"), '-'));
    assert_true(message_number(&result, "c") > 0 && message_number(&result, "c") < 1);

    publish(rig, "in/1", "{'t': 'x', 'o': 18446744073709551616123}");
    support_assert_contains(expect_at("out/r").payload, "\"in\": [18446744073709551616123, ");
    publish(rig, "in/1", "{'t': 'x'}");
    support_assert_contains(rig_expect(rig, NULL, "bad_request").payload,
                            "output: the payload has no field o");
    publish(rig, "in/1", support_format("{'t': 'x', 'o': '%s'}", rig_repeat("long ", 12000)));
    rig_expect(rig, NULL, "too_large");
}

static void test_a_value_fills_one_level_or_is_an_error(void **state)
{
    struct rig *rig =
        start(state, "each: payload, prompt: hi, publish: 'out/{item}/r', errors: 'out/errors/{1}'");
    const char *const bad[] = { "'a/b'", "'+'",    "'#'",
                                "''",    "'a\\n'", "'a\\u0000b'",
                                "null",  "[1]",    support_format("'%s'", rig_repeat("x", 129)) };
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        publish(rig, "in/1", support_format("[%s]", bad[i]));
        struct test_message error = expect_at("out/errors/1");
        assert_string_equal(message_string(&error, "error.code"), "forbidden_topic");
        assert_string_equal(message_string(&error, "input.item"), double_quotes(bad[i]));
    }
    publish(rig, "in/1", "['P\\u00fc 1\\u0000']");
    expect_at("out/P\xc3\xbc 1/r");
    publish(rig, "in/2", "plain");
    struct test_message error = expect_at("out/errors/2");
    assert_string_equal(message_string(&error, "error.code"), "bad_request");
    assert_string_equal(message_string(&error, "input.payload"), "plain");
}

static void test_a_doubtful_result_goes_to_review_whole(void **state)
{
    struct rig *rig = start(state, CHOICE ", publish: out/r, review: 'out/review/{1}', min_certainty: 1, "
                                          "output: json, retain: true");
    publish(rig, "in/1", "hot");
    struct test_message done = expect_at("out/review/1");
    assert_true(json_is_true(message_find(&done, "doubtful")));
    assert_string_equal(message_string(&done, "input.payload"), "hot");
    assert_false(is_retained(rig, "out/r"));
    assert_false(is_retained(rig, "out/review/1"));
}

static void test_the_limit_is_for_an_item_and_not_its_batch(void **state)
{
    struct rig *rig = rig_start_broker(state, NULL);
    start_daemon(rig,
                 "queue.max_request_size: 1KiB\ntasks:\n  t: {subscribe: in, each: payload, publish: out}\n",
                 "out");
    publish(rig, "in", support_format("['%s', 'a']", rig_repeat("x", 2000)));
    struct test_message error = expect_at("out"), done = expect_at("out");
    assert_string_equal(message_string(&error, "error.code"), "too_large");
    assert_string_equal(message_string(&done, "type"), "done");
    assert_string_equal(message_string(&done, "input.item"), "\"a\"");
}

static void test_only_a_task_that_asks_gets_what_is_retained(void **state)
{
    struct rig *rig = rig_start_broker(state, NULL);
    client_send(&rig->client, &(struct test_message){ "in/old", "old", .retained = true });
    client_send(&rig->client, &(struct test_message){ MY_REQUESTS, "old", .retained = true });
    start_daemon(
        rig,
        "mqtt.version: 3.1.1\nqueue.parallel: 1\ntasks:\n  a: {subscribe: in/+, publish: 'out/a/{1}'}\n"
        "  b: {subscribe: in/old, publish: out/b, retained: true}\n",
        "out/#");
    expect_at("out/b");
    publish(rig, "in/new", "new");
    expect_at("out/a/new");
    rig_assert_serving(rig);
}

static void test_the_recipe_for_opc_publisher(void **state)
{
    struct rig *rig = rig_start_broker(state, NULL);
    start_recipe(rig, "opc-publisher", "plant/#");
    publish(rig, "opc/messages/line1", "{'MessageType': 'ua-metadata', 'MetaData': {'Fields': []}}");
    publish_case(rig, "opc-publisher", 1, false);
    struct test_message result = expect_at("plant/Conveyor1/triage");
    support_assert_contains(result.payload,
                            double_quotes("{'event': '3q2+7wAAAAE=', 'severity': 800, 'trade': '"));
    publish_case(rig, "opc-publisher", 1, false);
    publish_case(rig, "opc-publisher", 2, false);
    expect_at("plant/Filler/triage");
}

/* At QoS 0, as Sparkplug demands, so no birth comes again after a lost connection. */
static void publish_sparkplug(struct rig *rig, const char *type, const char *name)
{
    struct slice payload = sparkplug_recorded(name).payload;
    client_send(&rig->client, &(struct test_message){ support_format("spBv1.0/g/%s/n/d", type), payload.text,
                                                      .n_bytes = payload.n_bytes, .is_at_most_once = true });
}

static void test_the_recipe_for_sparkplug(void **state)
{
    struct rig *rig = rig_start_broker(state, NULL);
    struct test_client node = client_open(&rig->broker, false, "spBv1.0/g/NCMD/n");
    start_recipe(rig, "sparkplug", "plant/#");
    publish_sparkplug(rig, "DDATA", "alarm_raised");
    support_assert_contains(expect_at("plant/errors").payload, "no birth");
    struct test_message command = client_receive(&node);
    support_assert_contains(command.payload, "Node Control/Rebirth");
    assert_int_equal(command.qos, 0);

    publish_sparkplug(rig, "DBIRTH", "device_birth");
    assert_int_equal(expect_at("plant/g/n/d/triage").n_bytes, 0);
    publish_sparkplug(rig, "DDATA", "alarm_raised");
    publish_sparkplug(rig, "DDATA", "speed_changed");
    support_assert_contains(expect_at("plant/g/n/d/triage").payload, "\"timestamp\": 1767225600000}");
    assert_true(is_retained(rig, "plant/g/n/d/triage"));
    publish_sparkplug(rig, "DDATA", "alarm_ended");
    assert_int_equal(expect_at("plant/g/n/d/triage").n_bytes, 0);
    assert_false(is_retained(rig, "plant/g/n/d/triage"));
}

/* A birth may have been missed, and so the aliases may stand for other metrics. slmd asks for another before
 * any data needs it. */
static void test_sparkplug_trusts_no_alias_after_a_lost_connection(void **state)
{
    struct rig *rig = rig_start_broker(state, NULL);
    struct test_client node = client_open(&rig->broker, false, "spBv1.0/g/NCMD/n");
    start_recipe(rig, "sparkplug", "plant/#");
    publish_sparkplug(rig, "DBIRTH", "device_birth");
    expect_at("plant/g/n/d/triage");
    assert_int_equal(
        support_run("mosquitto_pub -h 127.0.0.1 -p %d -c -i slmd-gw -t x -n", rig->broker.port).status, 0);
    daemon_await_log(&rig->daemon, "trying again");
    support_assert_contains(client_receive(&node).payload, "Node Control/Rebirth");
    client_close(&node);
    publish_sparkplug(rig, "DDATA", "alarm_raised");
    struct test_message next;
    do
        next = client_receive(&plant);
    while (next.n_bytes == 0); /* the clearing may come twice */
    support_assert_contains(next.payload, "no birth");
}

static void test_the_recipe_for_thin_edge(void **state)
{
    struct rig *rig = rig_start_broker(state, NULL);
    const char *twin = "te/device/main///twin/conveyor_triage";
    publish_case(rig, "thin-edge", 1, true);
    start_recipe(rig, "thin-edge", "te/+/+/+/+/twin/+");
    support_assert_contains(expect_at(twin).payload, "\"time\": \"2026-01-01T06:00:00+00:00\"}");
    publish_case(rig, "thin-edge", 2, true);
    support_assert_contains(expect_at("te/device/filler///twin/network_timeout_triage").payload, "Z\"}");
    assert_true(is_retained(rig, twin));
    client_send(&rig->client, &(struct test_message){ "te/device/main///a/conveyor", "", .retained = true });
    assert_int_equal(expect_at(twin).n_bytes, 0);
    assert_false(is_retained(rig, twin));
}

static void test_the_recipe_for_zigbee2mqtt(void **state)
{
    struct rig *rig = rig_start_broker(state, NULL);
    start_recipe(rig, "zigbee2mqtt", "building/#");
    publish(rig, "zigbee2mqtt/lamp", "{'state': 'ON', 'brightness': 200}");
    publish_case(rig, "zigbee2mqtt", 1, false);
    publish(rig, "zigbee2mqtt/dishwasher", "{'battery': 96, 'water_leak': true}");
    publish(rig, "zigbee2mqtt/dishwasher", "{'battery': 96, 'water_leak': false}");
    struct test_message leak = expect_at("building/leaks/dishwasher");
    assert_int_equal(message_number(&leak, "battery"), 97);
    assert_int_equal(expect_at("building/leaks/dishwasher").n_bytes, 0);
    assert_false(is_retained(rig, "building/leaks/dishwasher"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_a_payload_stays_text_in_the_output),
        RIG_TEST(test_a_value_fills_one_level_or_is_an_error),
        RIG_TEST(test_a_doubtful_result_goes_to_review_whole),
        RIG_TEST(test_the_limit_is_for_an_item_and_not_its_batch),
        RIG_TEST(test_only_a_task_that_asks_gets_what_is_retained),
        RIG_TEST(test_the_recipe_for_opc_publisher),
        RIG_TEST(test_the_recipe_for_sparkplug),
        RIG_TEST(test_sparkplug_trusts_no_alias_after_a_lost_connection),
        RIG_TEST(test_the_recipe_for_thin_edge),
        RIG_TEST(test_the_recipe_for_zigbee2mqtt),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
