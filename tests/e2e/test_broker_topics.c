/* Where replies can go: no Response Topic, id or client name leads elsewhere, and the ACL of
 * docs/operation.md lets through what it should and nothing more. */
#include <string.h>

#include "base/util.h"
#include "tests/support/outage.h"
#include "tests/support/tiny.h"

#define PASSWORD "sesame"

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* The client hears every topic: its own request, and then one final, on a topic that starts so. */
static void expect_only(struct rig *rig, const struct test_message *request, const char *start,
                        const char *outcome)
{
    client_send(&rig->client, request);
    assert_string_equal(client_receive(&rig->client).topic, request->topic);
    struct test_message final = client_receive(&rig->client);
    if (!starts_with(final.topic, start) || !strstr(final.payload, support_format("\"%s\"", outcome)))
        fail_msg("expected %s under %s, but %.200s got %.300s", outcome, start, final.topic, final.payload);
}

static struct rig *start_overheard(void **state, const char *yaml)
{
    struct rig *rig = rig_start(
        state, support_tiny_model("qwen3", "f32"),
        support_format("generation: {stream: false, max_tokens: 1}\ntelemetry.interval: 1h\n%s", yaml));
    struct test_client monitor = client_open(&rig->broker, true, TEST_BASE "/info");
    while (!strstr(client_receive(&monitor).payload, "sha256"))
        continue; /* the info comes again with the model's hash */
    client_close(&monitor);
    rig_assert_serving(rig); /* the first telemetry has gone */
    client_close(&rig->client);
    rig->client = client_open(&rig->broker, true, "#");
    for (int i = 0; i < 2; i++) /* status and info */
        assert_true(client_receive(&rig->client).retained);
    return rig;
}

static void assert_undisturbed(struct rig *rig)
{
    expect_only(rig, &(struct test_message){ MY_REQUESTS, .payload = "last" }, MY_REPLIES, "done");
    assert_null(strstr(support_read_file(rig->daemon.log_path, NULL), "lost"));
}

static void test_response_topics(void **state)
{
    struct rig *rig = start_overheard(state, "mqtt.response_prefixes: ['scada/{client}', 'slm/']");
    const char *const forbidden[] = {
        "",
        "/",
        "#",
        "+",
        "plant/valve",
        "scada/you/in",
        "scada/men",
        "scada/me/#",
        "scada/me/+/in",
        "/scada/me",
        "$SYS/broker/uptime",
        "$share/a/scada/me",
        MY_REQUESTS,
        TEST_BASE "/request",
        MY_CANCELS,
        TEST_BASE "/status",
        TEST_BASE "/info",
        TEST_BASE "/telemetry",
        TEST_BASE "/response/you/1",
        TEST_BASE "/response/me",
        TEST_BASE "/response/men/1",
        "slm/other/request/me",
        "slm/other/status",
        MY_REPLIES "#",
        MY_REPLIES "a+b",
        support_format(MY_REPLIES "%s", rig_repeat("/", 250)),
        support_format(MY_REPLIES "%s", rig_repeat("a", 65000)),
    };
    struct test_message request = { MY_REQUESTS, .payload = "hi" };
    for (size_t i = 0; i < COUNT_OF(forbidden); i++) {
        request.response_topic = forbidden[i];
        expect_only(rig, &request, MY_REPLIES, "forbidden_topic");
    }
    const char *const allowed[] = { "scada/me", "scada/me/", MY_REPLIES, MY_REPLIES "../../request/me" };
    const size_t correlation_sizes[] = { 0, 1, 1025, 65535 };
    request.correlation = rig_repeat("c", 65535);
    for (size_t i = 0; i < COUNT_OF(allowed); i++) {
        request.response_topic = allowed[i];
        request.n_correlation_bytes = correlation_sizes[i];
        request.expiry_s = 4000000000; /* negative, to paho's getter */
        expect_only(rig, &request, allowed[i], "done");
    }
    assert_undisturbed(rig);
}

static void try_ids_and_client_names(struct rig *rig)
{
    const char *const bad_ids[] = { "",
                                    "#",
                                    "+",
                                    "a/b",
                                    "/",
                                    "../../request/me",
                                    "\\u0000",
                                    "a\\u0000/b",
                                    "\\n",
                                    "\\u007f",
                                    "\\u0085",
                                    "\\uffff",
                                    "\\ufdd0",
                                    "\\ud800",
                                    "\xff",
                                    "\\u002f",
                                    rig_repeat("a", 129),
                                    rig_repeat("a", 70000) };
    for (size_t i = 0; i < COUNT_OF(bad_ids); i++) {
        const char *payload = support_format("{\"id\": \"%s\", \"prompt\": \"hi\"}", bad_ids[i]);
        expect_only(rig, &(struct test_message){ MY_REQUESTS, .payload = payload }, MY_REPLIES,
                    "bad_request");
    }
    const char *const odd_names[] = { "..",       "$SYS", "request",           "stream", " ", "%s%n",
                                      "{client}", "€",    rig_repeat("a", 128) };
    for (size_t i = 0; i < COUNT_OF(odd_names); i++) {
        const char *name = odd_names[i];
        struct test_message request = { support_format(TEST_BASE "/request/%s", name),
                                        .payload =
                                            support_format("{\"id\": \"%s\", \"prompt\": \"hi\"}", name) };
        expect_only(rig, &request, support_format(TEST_BASE "/response/%s/%s", name, name), "done");
    }
    const char *const bad_names[][2] = {
        { "me/", "me" },
        { "me/../you", "me" },
        { "/you", "default" },
        { rig_repeat("/", 190), "default" },
        { rig_repeat("a", 129), "default" },
        { rig_repeat("a", 65000), "default" },
    };
    for (size_t i = 0; i < COUNT_OF(bad_names); i++) {
        struct test_message request = { support_format(TEST_BASE "/request/%s", bad_names[i][0]),
                                        .payload = "hi" };
        expect_only(rig, &request, support_format(TEST_BASE "/response/%s/", bad_names[i][1]), "bad_request");
    }
    assert_undisturbed(rig);
}

static void test_ids_and_client_names_under_5(void **state)
{
    try_ids_and_client_names(start_overheard(state, ""));
}

static void test_ids_and_client_names_under_3_1_1(void **state)
{
    try_ids_and_client_names(start_overheard(state, "mqtt.version: 3.1.1"));
}

/* The daemon's own rule is too wide on purpose, so that only the broker stands between it and the plant. */
static struct rig *start_with_documented_acl(void **state)
{
    const char *acl =
        support_run("sed -n '/^# \\/etc\\/mosquitto\\/acl$/,/^```/p' docs/operation.md | grep -v '^```'").out;
    support_assert_contains(acl, "user gw1");
    support_write_file(support_scratch("acl"), acl, strlen(acl));
    support_write_file(support_scratch("password"), PASSWORD, strlen(PASSWORD));
    struct rig *rig = rig_start_broker(
        state, support_format("password_file %s\nacl_file %s",
                              broker_make_passwords("gw1 hmi1 hmi2 monitor triage", PASSWORD),
                              support_scratch("acl")));
    outage_spawn(
        rig, "127.0.0.1", rig->broker.second_port,
        "node: gw1\nmqtt: {username: gw1, password_file: password, client_id: gw1, pool: line3, "
        "response_prefixes: [plant/]}\n"
        "generation: {stream: false, max_tokens: 1}\ntelemetry.interval: 50ms\n"
        "tasks: {triage: {subscribe: plant/+/alarm, publish: 'plant/{1}/triage', prompt: '{payload}'}}",
        NULL);
    daemon_await_node(&rig->broker, "gw1", "up");
    return rig;
}

static void ask(struct test_client *client, const char *node, const char *name, const char *id)
{
    client_publish(client, support_format("slm/%s/request/%s", node, name),
                   support_format("{\"id\": \"%s\", " SHORT "}", id));
    assert_string_equal(client_receive(client).topic,
                        support_format("slm/%s/response/%s/%s", node, name, id));
}

static void test_documented_acl_lets_everyone_work(void **state)
{
    struct rig *rig = start_with_documented_acl(state);
    struct test_client hmi = client_log_in(&rig->broker, "hmi1", PASSWORD, "slm/+/response/#");
    ask(&hmi, "gw1", "hmi1", "1");
    ask(&hmi, "line3", "hmi1", "2");
    client_close(&hmi);

    struct test_client plant = client_open(&rig->broker, true, "plant/+/triage");
    client_publish(&plant, "plant/line1/alarm", "hot");
    support_assert_contains(client_receive(&plant).payload, "\"done\"");
    client_close(&plant);

    static const char *const readers[][2] = { { "hmi1", "status" },
                                              { "hmi1", "info" },
                                              { "monitor", "telemetry" } };
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        struct test_client reader =
            client_log_in(&rig->broker, readers[i][0], PASSWORD, support_format("slm/+/%s", readers[i][1]));
        support_assert_contains(client_receive(&reader).payload, "\"gw1\"");
        client_close(&reader);
    }
    assert_null(strstr(support_read_file(rig->daemon.log_path, NULL), "refused"));
}

/* Whatever had got through would come before the answer that each step ends with. */
static void test_documented_acl_keeps_them_apart(void **state)
{
    struct rig *rig = start_with_documented_acl(state);
    struct test_client one = client_log_in(&rig->broker, "hmi1", PASSWORD, "slm/+/response/#");
    struct test_client two = client_log_in(&rig->broker, "hmi2", PASSWORD, "slm/+/response/#");
    struct test_client witness = client_open(&rig->broker, true, "plant/#");
    client_subscribe(&witness, "slm/+/cancel/#");
    ask(&one, "gw1", "hmi1", "1");
    static const char *const barred[] = { "slm/gw1/request/hmi1", "slm/line3/request/hmi1",
                                          "slm/gw1/cancel/hmi1",  "slm/gw1/response/hmi1/1",
                                          "slm/gw1/status",       "plant/line1/alarm" };
    for (size_t i = 0; i < COUNT_OF(barred); i++)
        client_send(&two, &(struct test_message){ barred[i], "forged", .retained = true });
    client_send(&two, &(struct test_message){ "slm/gw1/request/hmi2", "open",
                                              .response_topic = "plant/line1/valve" });
    daemon_await_log(&rig->daemon, "the broker refused a reply: Not authorized");
    ask(&two, "gw1", "hmi2", "1");
    ask(&one, "gw1", "hmi1", "2");
    daemon_await_node(&rig->broker, "gw1", "up");
    client_publish(&one, "slm/gw1/cancel/hmi1", "own");
    assert_string_equal(client_receive(&witness).payload, "own");
    client_close(&one);
    client_close(&two);
    client_close(&witness);
}

/* The topic is too long to publish a result to, so the error goes below the task's name. */
static void test_documented_acl_gives_a_login_nothing_for_the_name_of_a_task(void **state)
{
    struct rig *rig = start_with_documented_acl(state);
    struct test_client namesake = client_log_in(&rig->broker, "triage", PASSWORD, "slm/+/response/#");
    struct test_client witness = client_open(&rig->broker, true, "slm/+/response/triage/+");
    client_subscribe(&namesake, "slm/later/status");
    client_publish(&rig->client, support_format("plant/%s/alarm", rig_repeat("x", 1012)), "the code is 4711");
    support_assert_contains(client_receive(&witness).payload, "4711");
    client_publish(&rig->client, "slm/later/status", "mark");
    assert_string_equal(client_receive(&namesake).payload, "mark");
    client_close(&namesake);
    client_close(&witness);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_response_topics),
        RIG_TEST(test_ids_and_client_names_under_5),
        RIG_TEST(test_ids_and_client_names_under_3_1_1),
        RIG_TEST(test_documented_acl_lets_everyone_work),
        RIG_TEST(test_documented_acl_keeps_them_apart),
        RIG_TEST(test_documented_acl_gives_a_login_nothing_for_the_name_of_a_task),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
