/* The shipped examples on real weights, with nothing changed but the model's path and the broker's port.
 * The model is very small, so the inputs are among those that it gets right, with different answers. */
#include <string.h>

#include "base/util.h"
#include "tests/support/rig.h"

#define MODEL "smollm2-135m-q4_k_m.gguf"

static const char *copy_example(const char *name, const char *url)
{
    const char *path = support_scratch(name);
    assert_int_equal(
        support_run("(sed \"s|path: /var/lib/slmd/model.gguf|path: $(realpath %s)|\" conf/examples/%s && "
                    "printf 'node: " TEST_NODE "\\nmodel.threads: 1\\nmqtt.broker: %s\\n') >%s",
                    support_download(MODEL), name, url, path)
            .status,
        0);
    return path;
}

static struct rig *start(void **state, const char *name)
{
    support_download(MODEL);
    struct rig *rig = rig_start_broker(state, NULL);
    rig->daemon = daemon_spawn(copy_example(name, rig->broker.url), NULL);
    daemon_await_log(&rig->daemon, "ready");
    daemon_await_status(&rig->broker, "up");
    return rig;
}

static struct test_message exchange(struct rig *rig, const char *topic, const char *text,
                                    const char *answer_topic)
{
    struct test_client plant = client_open(&rig->broker, false, answer_topic);
    assert_int_equal(
        support_run("mosquitto_pub -h 127.0.0.1 -p %d -t %s -m '%s'", rig->broker.port, topic, text).status,
        0);
    struct test_message answer = client_receive(&plant);
    client_close(&plant);
    return answer;
}

static void assert_category(struct rig *rig, const char *alarm, const char *category)
{
    struct test_message triage = exchange(rig, "plant/line1/alarm", alarm, "plant/line1/triage");
    assert_int_equal(json_object_size(triage.json), 2);
    assert_string_equal(message_string(&triage, "category"), category);
}

static void test_a_raw_alarm_becomes_json(void **state)
{
    struct rig *rig = start(state, "triage.yaml");
    assert_category(rig, "Person detected inside the robot cell", "safety");
    assert_category(rig, "Conveyor chain snapped", "mechanical");
}

static void assert_call(struct rig *rig, const char *command, const char *name, const char *arguments)
{
    struct test_message done = exchange(rig, "hmi/panel1/command", command, "hmi/panel1/call");
    struct test_message call = { .payload = done.payload,
                                 .json = json_array_get(message_find(&done, "tool_calls"), 0) };
    assert_string_equal(message_string(&call, "name"), name);
    json_t *expected = json_loads(arguments, 0, NULL);
    if (!json_equal(message_find(&call, "arguments"), expected))
        fail_msg("expected %s in %s", arguments, done.payload);
    json_decref(expected);
    assert_true(message_number(&done, "usage.cached_tokens") >
                0.8 * message_number(&done, "usage.prompt_tokens"));
}

static void test_a_command_becomes_a_call(void **state)
{
    struct rig *rig = start(state, "command.yaml");
    assert_call(rig, "Tell me the temperature", "read_sensor", "{\"sensor\": \"temperature\"}");
    assert_call(rig, "Show me the pressure", "read_sensor", "{\"sensor\": \"pressure\"}");
    /* A topic's results keep their order, so a call for one of these would come first. */
    struct test_client plant = client_open(&rig->broker, false, "hmi/panel1/call");
    struct test_client person = client_open(&rig->broker, false, "hmi/panel1/review");
    static const char *const declined[] = { "Run the conveyor at 45%",  "Never run the conveyor at 900 rpm",
                                            "Set the mixer to 400 rpm", "Open the drain tomorrow",
                                            "Is the drain open?",       "Open the valve" };
    for (size_t i = 0; i < COUNT_OF(declined); i++)
        client_publish(&plant, "hmi/panel1/command", declined[i]);
    client_publish(&plant, "hmi/panel1/command", "Show me the pressure");
    support_assert_contains(client_receive(&plant).payload, "\"sensor\": \"pressure\"");
    for (size_t i = 0; i < COUNT_OF(declined); i++)
        support_assert_contains(client_receive(&person).payload, declined[i]);
}

static void assert_reason(struct rig *rig, const char *note, const char *reason)
{
    assert_string_equal(exchange(rig, "plc/filler/note", note, "plc/filler/reason").payload, reason);
}

static void test_a_plc_gets_bare_text(void **state)
{
    struct rig *rig = start(state, "plc.yaml");
    assert_reason(rig, "washing the filler heads", "cleaning");
    assert_reason(rig, "mechanic is fixing the gearbox", "repair");
}

static void test_the_manual_is_quoted(void **state)
{
    assert_int_equal(support_run("%s index -o %s conf/examples/pump-manual.md", support_program("slmctl"),
                                 support_scratch("manual.db"))
                         .status,
                     0);
    struct rig *rig = start(state, "manual.yaml");
    rig_send(rig, "1", "\"task\": \"manual\", \"prompt\": \"What torque does the drain plug need?\"");
    struct test_message done = rig_expect(rig, "1", NULL);
    support_assert_contains(message_string(&done, "text"), "18 Nm");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_a_raw_alarm_becomes_json),
        RIG_TEST(test_a_command_becomes_a_call),
        RIG_TEST(test_a_plc_gets_bare_text),
        RIG_TEST(test_the_manual_is_quoted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
