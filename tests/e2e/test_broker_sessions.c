/* The MQTT client by itself: a session that the broker keeps, and acknowledgements that wait for the caller.
 */
#include <poll.h>
#include <string.h>

#include "base/util.h"
#include "daemon/mqtt/client.h"
#include "tests/support/process.h"
#include "tests/support/rig.h"

#define N_FLOOD 1000

struct listener {
    struct mqtt *mqtt;
    struct mqtt_settings settings;
    _Atomic int n_messages, n_duplicates, first_number, last_number;
    _Atomic uint64_t sequence;
};

static void on_message(void *context, const struct mqtt_message *message)
{
    struct listener *listener = context;
    char text[16];
    snprintf(text, sizeof text, "%.*s", (int)message->n_bytes, message->payload);
    listener->last_number = (int)strtol(text, NULL, 10);
    if (listener->n_messages == 0)
        listener->first_number = listener->last_number;
    listener->n_duplicates += message->is_duplicate;
    listener->sequence = message->sequence;
    listener->n_messages++;
}

static void open_listener(struct listener *listener, const char *filter, const char *earlier_filter)
{
    struct mqtt_options options = {
        .settings = &listener->settings,
        .client_id = "listener",
        .filters = &(struct mqtt_filter){ .text = filter },
        .n_filters = 1,
        .earlier_filters = &earlier_filter,
        .n_earlier_filters = 1,
        .defers_acks = true,
        .context = listener,
        .on_message = on_message,
    };
    struct error err;
    assert_int_equal(mqtt_open(&listener->mqtt, &options, &err), 0);
}

static void connect_listener(struct listener *listener)
{
    struct error err;
    mqtt_disconnect(listener->mqtt);
    listener->n_messages = listener->n_duplicates = 0;
    mqtt_connect(listener->mqtt);
    for (enum mqtt_state state; (state = mqtt_poll(listener->mqtt, &err)) != MQTT_UP;) {
        if (state == MQTT_DOWN)
            fail_msg("%s", err.text);
        poll(&(struct pollfd){ mqtt_fd(listener->mqtt), POLLIN, 0 }, 1, 1000);
    }
}

static void await_number(struct listener *listener, int number, bool acknowledges)
{
    for (double start_ms = monotonic_ms(); !listener->n_messages || listener->last_number != number;) {
        if (acknowledges)
            mqtt_acknowledge(listener->mqtt, listener->sequence);
        assert_true(process_keep_waiting(start_ms));
    }
}

static void publish_numbers(struct rig *rig, const char *topic, int first, int last)
{
    for (int i = first; i <= last; i++)
        client_publish(&rig->client, topic, support_format("%d", i));
    rig_await_broker(rig); /* or the listener could give up the filter before the broker has read them */
}

static void check_session(struct rig *rig, struct mqtt_settings settings)
{
    struct listener listener = { .settings = settings };
    listener.settings.keepalive_ms = 60000;
    listener.settings.session_expiry_ms = 60000;
    open_listener(&listener, "old", "old");
    connect_listener(&listener);
    assert_false(mqtt_limits(listener.mqtt).is_session_present);
    publish_numbers(rig, "old", 1, 5);
    await_number(&listener, 5, false);
    uint64_t fifth = listener.sequence;
    mqtt_acknowledge(listener.mqtt, fifth - 2);

    connect_listener(&listener);
    assert_true(mqtt_limits(listener.mqtt).is_session_present);
    await_number(&listener, 5, false);
    assert_int_equal(listener.first_number, 4);
    assert_int_equal(listener.n_duplicates, 2);
    assert_true(listener.sequence >= fifth + 2);
    mqtt_acknowledge(listener.mqtt, fifth); /* of the earlier connection */
    mqtt_close(listener.mqtt);

    /* Under 3.1.1 Mosquitto sends only 20 ahead, so the flood ends only if acknowledgements go out at once.
     */
    publish_numbers(rig, "old", 6, N_FLOOD);
    open_listener(&listener, "new", "old");
    assert_string_equal(mqtt_held_filter(listener.mqtt, 1), "old");
    connect_listener(&listener);
    await_number(&listener, N_FLOOD, true);
    assert_int_equal(listener.first_number, 4);
    assert_int_equal(listener.n_messages, N_FLOOD - 3);
    assert_null(mqtt_held_filter(listener.mqtt, 1));
    publish_numbers(rig, "old", 0, 0);
    publish_numbers(rig, "new", 1, 1);
    await_number(&listener, 1, true);
    assert_int_equal(listener.n_messages, N_FLOOD - 2);
    mqtt_close(listener.mqtt);
}

static void test_tcp_with_a_shorter_keepalive(void **state)
{
    struct rig *rig = rig_start_broker(state, "allow_anonymous true\nmax_keepalive 30");
    check_session(rig, (struct mqtt_settings){ rig->broker.url, .version = MQTT_5 });
}

static void test_tls(void **state)
{
    struct rig *rig = rig_start_broker(state, broker_tls_settings("server"));
    check_session(rig, (struct mqtt_settings){ support_format("ssl://127.0.0.1:%d", rig->broker.second_port),
                                               .ca_file = support_scratch("ca.pem"), .version = MQTT_3_1_1 });
}

static void test_websockets(void **state)
{
    struct rig *rig =
        rig_start_broker(state, "allow_anonymous true\nprotocol websockets\nsocket_domain ipv4");
    check_session(rig, (struct mqtt_settings){ support_format("ws://127.0.0.1:%d", rig->broker.second_port),
                                               .version = MQTT_3_1_1 });
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_tcp_with_a_shorter_keepalive),
        RIG_TEST(test_tls),
        RIG_TEST(test_websockets),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
