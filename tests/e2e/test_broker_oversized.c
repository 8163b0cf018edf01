/* Publishes far beyond the request limit, in each version and over each kind of connection, against a daemon
 * at its smallest memory limit. */
#include <signal.h>
#include <string.h>

#include "tests/support/outage.h"
#include "tests/support/process.h"
#include "tests/support/tiny.h"

#define WEBSOCKETS "protocol websockets\nsocket_domain ipv4\n"

struct flood {
    int huge_bytes, oversized_bytes, n_oversized;
};

static const struct flood full = { 200000000, 1500000, 50 };

/* The start of a request with the id "big". */
static void publish(struct rig *rig, int n_bytes, const char *options)
{
    const char *path = support_scratch(support_format("%d.json", n_bytes));
    assert_int_equal(
        support_run("test -e %s || { printf '{\"id\": \"big\", \"prompt\": \"'; yes; } | head -c %d >%s",
                    path, n_bytes, path)
            .status,
        0);
    assert_int_equal(support_run("mosquitto_pub -h 127.0.0.1 -p %d -q 1 -t " MY_REQUESTS " -f %s %s",
                                 rig->broker.port, path, options)
                         .status,
                     0);
}

static void expect_refusal(struct rig *rig, int n_bytes)
{
    support_assert_contains(rig_expect(rig, "big", "too_large").payload,
                            support_format("has %d bytes", n_bytes));
}

static void assert_unharmed(struct rig *rig, struct flood flood, const char *scheme, const char *yaml)
{
    publish(rig, flood.oversized_bytes, "--retain"); /* replayed at every connect under 3.1.1 */
    uint64_t limit_bytes = rig_start_at_smallest_limit(
        rig, support_tiny_model("qwen3", "f32"),
        support_format("%s://127.0.0.1:%d", scheme, rig->broker.second_port),
        support_format("%s\ntelemetry.interval: 50ms\nqueue.max_waiting: 1", yaml));
    publish(rig, flood.huge_bytes, "");
    expect_refusal(rig, flood.huge_bytes);
    rig_assert_serving(rig);
    struct footprint before = outage_footprint(rig);

    publish(rig, flood.oversized_bytes, support_format("--repeat %d", flood.n_oversized));
    for (int i = 0; i < flood.n_oversized; i++)
        expect_refusal(rig, flood.oversized_bytes);
    rig_assert_serving(rig);
    rig_await_telemetry(rig, "reconnects_total", 0);
    outage_assert_flat(rig, before);
    if (!rig_has_sanitizer())
        assert_in_range(rig_memory(rig, "VmHWM"), 0, limit_bytes);
}

static void test_under_5(void **state)
{
    assert_unharmed(rig_start_broker(state, NULL), full, "tcp", "mqtt.version: 5");
}

static void test_under_3_1_1(void **state)
{
    assert_unharmed(rig_start_broker(state, NULL), full, "tcp", "mqtt.version: 3.1.1");
}

static void test_under_3_1_1_with_tls(void **state)
{
    assert_unharmed(rig_start_broker(state, broker_tls_settings("server")), full, "ssl",
                    "mqtt.version: 3.1.1\nmqtt.tls.ca_file: ca.pem");
}

/* Mosquitto writes 4 KiB to a WebSocket in each turn of its loop, and turns ten times a second when idle. So
 * the flood is small, and other traffic keeps the loop turning. */
static void assert_unharmed_over_websocket(struct rig *rig, const char *scheme, const char *yaml)
{
    pid_t chatter =
        process_spawn(support_format("mosquitto_pub -h 127.0.0.1 -p %d -q 1 -t chatter -n --repeat 100000000",
                                     rig->broker.port),
                      process_new_file("chatter.log"));
    assert_unharmed(rig, (struct flood){ 2000000, 300000, 3 }, scheme,
                    support_format("mqtt.version: 3.1.1\nqueue.max_request_size: 1KiB\n%s", yaml));
    process_end(chatter, SIGKILL);
}

static void test_under_3_1_1_with_websockets(void **state)
{
    assert_unharmed_over_websocket(rig_start_broker(state, WEBSOCKETS "allow_anonymous true"), "ws", "");
}

static void test_under_3_1_1_with_both(void **state)
{
    struct rig *rig = rig_start_broker(state, support_format(WEBSOCKETS "%s", broker_tls_settings("server")));
    assert_unharmed_over_websocket(rig, "wss", "mqtt.tls.ca_file: ca.pem");
}

/* Thousands of User Properties, and after them one that the daemon needs. */
static void assert_answers_despite_properties(struct rig *rig, const char *scheme, const char *yaml,
                                              int n_pairs)
{
    uint64_t limit_bytes =
        rig_start_at_smallest_limit(rig, support_tiny_model("qwen3", "f32"),
                                    support_format("%s://127.0.0.1:%d", scheme, rig->broker.second_port),
                                    support_format("mqtt.version: 5\n%s", yaml));
    rig_assert_serving(rig);
    struct footprint before = outage_footprint(rig);
    struct support_result sent = support_run(
        "mosquitto_pub -h 127.0.0.1 -p %d -V 5 -q 1 -t " MY_REQUESTS " -m '{\"id\": \"many\", " SHORT "}' "
        "$(yes -- '-D publish user-property k v' | head -n %d) -D publish correlation-data last",
        rig->broker.port, n_pairs);
    assert_int_equal(sent.status, 0);
    struct test_message final = rig_expect(rig, "many", NULL);
    assert_int_equal(final.n_correlation_bytes, 4);
    assert_memory_equal(final.correlation, "last", 4);
    outage_assert_flat(rig, before);
    if (!rig_has_sanitizer())
        assert_in_range(rig_memory(rig, "VmHWM"), 0, limit_bytes);
}

static void test_many_properties(void **state)
{
    assert_answers_despite_properties(rig_start_broker(state, NULL), "tcp", "", 16000);
}

static void test_many_properties_with_tls(void **state)
{
    assert_answers_despite_properties(rig_start_broker(state, broker_tls_settings("server")), "ssl",
                                      "mqtt.tls.ca_file: ca.pem", 8000);
}

static void test_many_properties_with_websockets(void **state)
{
    assert_answers_despite_properties(rig_start_broker(state, WEBSOCKETS "allow_anonymous true"), "ws", "",
                                      8000);
}

/* The daemon has nothing to write meanwhile, so only its reading can tell it. */
static void assert_survives_half_a_packet(struct rig *rig, const char *scheme, const char *yaml)
{
    const char *url = support_format("%s://127.0.0.1:%d", scheme, rig->broker.second_port);
    const char *settings = support_format("mqtt.version: 3.1.1\ntelemetry.interval: 1h\n%s", yaml);
    rig->daemon = daemon_spawn(daemon_configure(support_tiny_model("qwen3", "f32"), url, settings), NULL);
    daemon_await_status(&rig->broker, "up");
    rig_assert_serving(rig);
    publish(rig, 20000000, "");
    for (int i = 0; i < 10; i++) /* each turns Mosquitto's loop */
        daemon_await_status(&rig->broker, "up");
    broker_stop(&rig->broker);
    daemon_await_log(&rig->daemon, "the connection broke");
    broker_start(&rig->broker);
    daemon_await_status(&rig->broker, "up");
}

static void test_websocket_ends_inside_a_packet(void **state)
{
    assert_survives_half_a_packet(rig_start_broker(state, WEBSOCKETS "allow_anonymous true"), "ws", "");
}

static void test_websocket_over_tls_ends_inside_a_packet(void **state)
{
    struct rig *rig = rig_start_broker(state, support_format(WEBSOCKETS "%s", broker_tls_settings("server")));
    assert_survives_half_a_packet(rig, "wss", "mqtt.tls.ca_file: ca.pem");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_under_5),
        RIG_TEST(test_under_3_1_1),
        RIG_TEST(test_under_3_1_1_with_tls),
        RIG_TEST(test_under_3_1_1_with_websockets),
        RIG_TEST(test_under_3_1_1_with_both),
        RIG_TEST(test_many_properties),
        RIG_TEST(test_many_properties_with_tls),
        RIG_TEST(test_many_properties_with_websockets),
        RIG_TEST(test_websocket_ends_inside_a_packet),
        RIG_TEST(test_websocket_over_tls_ends_inside_a_packet),
    };
    return cmocka_run_group_tests(tests, outage_avoid_huge_pages, NULL);
}
