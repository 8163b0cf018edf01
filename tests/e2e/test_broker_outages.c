/* Losing the connection and getting it back: absent and restarted brokers, twins, and a clock that jumps. */
#include <math.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>

#include "base/util.h"
#include "tests/support/endless.h"
#include "tests/support/outage.h"
#include "tests/support/process.h"
#include "tests/support/tiny.h"

#define CONFIG ENDLESS_CONFIG QUICK_RECONNECT "telemetry.interval: 50ms\n"

static void test_broker_absent_at_boot(void **state)
{
    struct rig *rig = *state;
    rig->broker = broker_new(NULL);
    outage_spawn(rig, "127.0.0.1", rig->broker.port, "", NULL);
    daemon_await_log(&rig->daemon, "ready");
    daemon_await_log(&rig->daemon, "nothing answers there");
    outage_restart_broker(rig);
    outage_assert_up(rig);
}

/* The daemon reads a cancel only when the broker is frozen, so the final is sent and not acknowledged. */
static void test_finals_outlast_a_broker_restart(void **state)
{
    struct rig *rig = rig_start(state, support_endless_model(false), CONFIG "telemetry.textfile: slmd.prom");
    rig_occupy(rig, "long");
    rig_occupy(rig, "short");
    kill(rig->daemon.pid, SIGSTOP);
    assert_int_equal(waitpid(rig->daemon.pid, NULL, WUNTRACED), rig->daemon.pid);
    client_publish(&rig->client, MY_CANCELS, "short");
    rig_await_broker(rig);
    kill(rig->broker.pid, SIGSTOP);
    kill(rig->daemon.pid, SIGCONT);
    daemon_await_log(
        &(struct test_daemon){ .pid = rig->daemon.pid, .log_path = support_scratch("slmd.prom") },
        "slmd_errors_cancelled_total{node=\"gw\"} 1");
    outage_restart_broker(rig);
    daemon_await_log(&rig->daemon, "lost");

    rig_expect(rig, "short", "cancelled");
    client_await(&rig->client, MY_REPLIES "long/stream");
    daemon_await_status(&rig->broker, "up");
    rig_await_telemetry(rig, "reconnects_total", 1);
    rig_cancel(rig, "long");
}

static void test_many_restarts_leave_nothing_behind(void **state)
{
    struct rig *rig = rig_start(state, support_endless_model(false), CONFIG);
    rig_assert_serving(rig);
    struct footprint before = outage_footprint(rig);
    for (int i = 0; i < 10; i++) {
        rig_await_telemetry(rig, "outbox_bytes", 0);
        outage_restart_broker(rig);
        outage_assert_up(rig);
    }
    outage_assert_flat(rig, before);
}

/* Mosquitto's acl_file grants every subscription; only its plugin refuses them. */
static const char *subscription_settings(bool are_granted)
{
    const char *path = process_new_file("security.json");
    const char *text = support_format("{\"defaultACLAccess\": {\"publishClientSend\": true, "
                                      "\"publishClientReceive\": true, \"subscribe\": %s}}",
                                      are_granted ? "true" : "false");
    support_write_file(path, text, strlen(text));
    return support_format("allow_anonymous true\nplugin %splugin_opt_config_file %s",
                          support_run("ls /usr/lib/*/mosquitto_dynamic_security.so").out, path);
}

static void assert_outlasts_refused_subscription(void **state, const char *yaml)
{
    struct rig *rig = rig_start_broker(state, subscription_settings(true));
    outage_spawn(rig, "127.0.0.1", rig->broker.second_port, yaml, NULL);
    outage_assert_up(rig);
    outage_send_requests(rig);
    broker_configure(&rig->broker, subscription_settings(false));
    outage_restart_broker(rig);
    daemon_await_log(&rig->daemon, "the broker refused the subscription to " TEST_BASE "/cancel/#");
    broker_configure(&rig->broker, subscription_settings(true));
    outage_restart_broker(rig);
    outage_collect_finals(rig);
    outage_assert_up(rig);
}

static void test_refused_subscription_under_5(void **state)
{
    assert_outlasts_refused_subscription(state, CONFIG);
}

static void test_refused_subscription_under_3_1_1(void **state)
{
    assert_outlasts_refused_subscription(state, CONFIG "mqtt.version: 3.1.1");
}

static void test_will_reports_a_crash(void **state)
{
    struct rig *rig = rig_start(state, support_tiny_model("qwen3", "f32"), "");
    struct test_message up = daemon_await_status(&rig->broker, "up");
    assert_true(up.retained);
    daemon_end(&rig->daemon, SIGKILL);
    struct test_message down = daemon_await_status(&rig->broker, "down");
    assert_string_equal(message_string(&down, "reason"), "connection lost");
    assert_string_equal(message_string(&down, "boot_id"), message_string(&up, "boot_id"));
    assert_true(daemon_await_status(&rig->broker, "down").retained);
}

static void test_twins_evict_each_other_and_lose_no_final(void **state)
{
    struct rig *rig = rig_start(state, support_endless_model(false), CONFIG);
    outage_send_requests(rig);
    struct test_daemon twin = daemon_spawn(rig->daemon.config_path, NULL);
    daemon_await_log(&rig->daemon, "has another daemon this node name");
    daemon_await_log(&twin, "has another daemon this node name");
    outage_collect_finals(rig);
    daemon_end(&twin, SIGKILL);
    rig_await_telemetry(rig, "errors_expired_total", 6); /* which the twin never said */
    outage_assert_up(rig);
}

static void test_twin_with_another_client_id_is_noticed(void **state)
{
    const char *model = support_tiny_model("qwen3", "f32");
    struct rig *rig = rig_start(state, model, "mqtt.client_id: first");
    struct test_message up = daemon_await_status(&rig->broker, "up");
    assert_null(strstr(support_read_file(rig->daemon.log_path, NULL), "another daemon"));
    struct test_daemon twin =
        daemon_spawn(daemon_configure(model, rig->broker.url, "mqtt.client_id: second"), NULL);
    daemon_await_log(&rig->daemon, "another daemon has this node name");
    daemon_stop(&twin); /* which says `down` for both */
    assert_true(json_equal(json_object_get(daemon_await_status(&rig->broker, "up").json, "boot_id"),
                           json_object_get(up.json, "boot_id")));
    rig_assert_serving(rig);
}

/* Returns when the daemon's telemetry shows it, if there is a broker. */
static void step_clock(struct rig *rig, int offset_s)
{
    const char *text = support_format("%+d\n", offset_s);
    support_write_file(support_scratch("clock.new"), text, strlen(text));
    assert_int_equal(rename(support_scratch("clock.new"), support_scratch("clock")), 0);
    if (!rig->daemon.pid || !rig->broker.pid)
        return;
    struct test_client monitor = client_open(&rig->broker, true, TEST_BASE "/telemetry");
    for (double start_ms = monotonic_ms();; assert_true(process_keep_waiting(start_ms))) {
        struct test_message telemetry = client_receive(&monitor);
        assert_in_range(message_number(&telemetry, "uptime_s"), 0, 600);
        if (fabs(message_number(&telemetry, "timestamp_ms") / 1e3 - (double)time(NULL) - offset_s) < 600)
            break;
    }
    client_close(&monitor);
}

/* Only the daemon sees the steps. An hour is beyond queue.timeout, the keep-alive and the retry window. */
static void test_wall_clock_steps_change_nothing(void **state)
{
    if (rig_has_sanitizer()) {
        print_message("skipped: libfaketime and a sanitizer each need to be loaded first\n");
        skip();
    }
    struct rig *rig = rig_start_broker(state, NULL);
    step_clock(rig, 0);
    outage_spawn(
        rig, "127.0.0.1", rig->broker.port, CONFIG,
        support_format("LD_PRELOAD=$(echo /usr/lib/*/faketime/libfaketimeMT.so.1) FAKETIME_NO_CACHE=1 "
                       "NO_FAKE_STAT=1 FAKETIME_DONT_FAKE_MONOTONIC=1 FAKETIME_TIMESTAMP_FILE=%s",
                       support_scratch("clock")));
    outage_assert_up(rig);
    rig_send(rig, "stored", SHORT);
    rig_expect(rig, "stored", NULL);
    rig_occupy(rig, "long");
    static const int offsets_s[] = { 3600, 0, -3600, 0 };
    for (size_t i = 0; i < COUNT_OF(offsets_s); i++) {
        step_clock(rig, offsets_s[i]);
        rig_assert_serving(rig);
        rig_send(rig, "stored", SHORT);
        support_assert_contains(rig_expect(rig, "stored", NULL).payload, "\"replayed\": true");
    }
    rig_await_telemetry(rig, "reconnects_total", 0);

    broker_stop(&rig->broker);
    daemon_await_log(&rig->daemon, "nothing answers there");
    step_clock(rig, -3600);
    outage_restart_broker(rig);
    daemon_await_status(&rig->broker, "up");
    client_publish(&rig->client, MY_CANCELS, "long");
    support_assert_contains(client_await(&rig->client, MY_REPLIES "long").payload, "\"cancelled\"");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_broker_absent_at_boot),
        RIG_TEST(test_finals_outlast_a_broker_restart),
        RIG_TEST(test_many_restarts_leave_nothing_behind),
        RIG_TEST(test_refused_subscription_under_5),
        RIG_TEST(test_refused_subscription_under_3_1_1),
        RIG_TEST(test_will_reports_a_crash),
        RIG_TEST(test_twins_evict_each_other_and_lose_no_final),
        RIG_TEST(test_twin_with_another_client_id_is_noticed),
        RIG_TEST(test_wall_clock_steps_change_nothing),
    };
    return cmocka_run_group_tests(tests, outage_avoid_huge_pages, NULL);
}
