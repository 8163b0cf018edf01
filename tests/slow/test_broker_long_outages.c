/* Two outages that take a minute each, and so overlap: one broker is frozen while another refuses TLS. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/support/endless.h"
#include "tests/support/outage.h"
#include "tests/support/process.h"

#define FROZEN_MS 60000

static struct rig frozen = { .client.fd = -1 };
static struct footprint at_first;
static double frozen_at_ms;

static void test_broker_freezes_over_accepted_requests(void **state)
{
    *state = &frozen;
    struct rig *rig = rig_start(state, support_endless_model(false),
                                ENDLESS_CONFIG "mqtt.keepalive: 10s\ntelemetry.interval: 200ms");
    rig_assert_serving(rig);
    outage_send_requests(rig);
    assert_int_equal(kill(rig->broker.pid, SIGSTOP), 0);
    frozen_at_ms = monotonic_ms();
    sleep(3); /* the requests fill KV pages until their deadline */
    at_first = outage_footprint(rig);
}

static long count_lines(const char *path, const char *text)
{
    return strtol(support_run("grep -c '%s' %s", text, path).out, NULL, 10);
}

static void await_attempts(const struct rig *rig, long n_wanted)
{
    const char *line =
        support_format("onnection from 127.0.0.1.*\\(on port %d\\|failed\\)", rig->broker.second_port);
    double start_ms = monotonic_ms();
    for (long n_seen = 0, n; (n = count_lines(rig->broker.log_path, line)) < n_wanted; n_seen = n) {
        start_ms = n > n_seen ? monotonic_ms() : start_ms;
        assert_true(process_keep_waiting(start_ms));
        usleep(500000);
    }
}

static void trust(const char *name)
{
    assert_int_equal(
        support_run("cd %s && cp %s new.pem && mv new.pem trusted.pem", support_scratch("."), name).status,
        0);
}

/* Half of them for an unknown authority, and half for a wrong name. */
static void test_300_failed_tls_connects_then_success(void **state)
{
    struct rig *rig = rig_start_broker(state, broker_tls_settings("server"));
    trust("ca.pem");
    outage_spawn(rig, "ssl://127.0.0.1", rig->broker.second_port,
                 "mqtt.max_reconnect_delay: 10ms\nmqtt.tls.ca_file: trusted.pem", NULL);
    outage_assert_up(rig);
    struct footprint before = outage_footprint(rig);

    trust("other_ca.pem");
    broker_configure(&rig->broker, broker_tls_settings("stranger"));
    outage_restart_broker(rig);
    await_attempts(rig, 150);
    assert_int_equal(count_lines(rig->daemon.log_path, "certificate verify failed"), 1);
    trust("ca.pem");
    await_attempts(rig, 300);
    assert_in_range(count_lines(rig->daemon.log_path, "another host name"), 1, 2);
    assert_int_equal(count_lines(rig->daemon.log_path, "connected to"), 1);

    broker_configure(&rig->broker, broker_tls_settings("server"));
    outage_restart_broker(rig);
    outage_assert_up(rig);
    outage_assert_flat(rig, before);
}

static void test_finals_outlast_the_frozen_minute(void **state)
{
    struct rig *rig = *state = &frozen;
    assert_true(frozen_at_ms > 0);
    while (monotonic_ms() < frozen_at_ms + FROZEN_MS)
        usleep(100000);
    daemon_await_log(&rig->daemon, "the connection broke");
    daemon_await_log(&rig->daemon, "no answer within 10 s");
    kill(rig->broker.pid, SIGCONT);
    outage_collect_finals(rig);
    rig_await_telemetry(rig, "outbox_bytes", 0);
    outage_assert_up(rig);
    outage_assert_flat(rig, at_first);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_broker_freezes_over_accepted_requests),
        RIG_TEST(test_300_failed_tls_connects_then_success),
        cmocka_unit_test_teardown(test_finals_outlast_the_frozen_minute, rig_teardown),
    };
    return cmocka_run_group_tests(tests, outage_avoid_huge_pages, NULL);
}
