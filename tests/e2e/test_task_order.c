/* Which job runs when: floods, chats that hold every slot, the order of results, and commands that are late.
 */
#include <poll.h>
#include <signal.h>
#include <string.h>

#include "base/util.h"
#include "tests/support/alarms.h"
#include "tests/support/endless.h"
#include "tests/support/process.h"

#define MAX_TRIES 5
#define ENDLESS_CONTEXT "model.context: 1048576\n"
#define TOOLS "max_tokens: 40, tools: [{name: stop, parameters: {type: object, properties: {}}}]"

/* No job ends, so the one slot that is freed must serve both. An id ends with the number of its message. */
static void test_another_topic_and_a_caller_overtake_a_flood(void **state)
{
    struct alarms alarms = alarms_open(state, 1000);
    struct rig *rig = alarms.rig;
    alarms_start_daemon(&alarms, "max_tokens: 500000, stream: true", ENDLESS_CONTEXT "queue.parallel: 2");
    rig_send(rig, "long", ENDLESS_REQUEST);
    rig_await_telemetry(rig, "active_requests", 1);
    alarms_send(&alarms, 1000, 1);
    rig_await_telemetry(rig, "task_t_received_total", 1000);
    rig_await_telemetry(rig, "active_requests", 2);
    rig_await_telemetry(rig, "queue_depth", 3);
    rig_send_as(rig, "other", "caller", SHORT);
    client_publish(&rig->client, "in/1", "hot");
    rig_await_telemetry(rig, "queue_depth", 5);
    rig_await_reading(rig);
    rig_cancel(rig, "long");
    rig_expect(rig, "caller", NULL);
    for (double start_ms = monotonic_ms(); !strstr(client_receive(&rig->client).topic, "-1003/stream");)
        assert_true(monotonic_ms() - start_ms < PATIENCE_MS);
}

static void test_an_alarm_starts_though_chats_hold_every_slot(void **state)
{
    struct alarms alarms = alarms_open(state, 100);
    alarms_start_daemon(&alarms, "max_tokens: 3", ENDLESS_CONTEXT);
    for (int i = 0; i < 6; i++)
        rig_send_as(alarms.rig, support_format("c%d", i), "long", ENDLESS_REQUEST);
    rig_await_telemetry(alarms.rig, "active_requests", 4);
    alarms_send(&alarms, 20, ALARM_TOPICS);
    alarms_collect(&alarms, 20);
    struct test_message telemetry = rig_await_telemetry(alarms.rig, "active_requests", 4);
    assert_int_equal(message_number(&telemetry, "errors_total"), 0);
}

/* The stream, which must add up to the final's text. */
static const char *chat(struct alarms *alarms, const char *id, size_t n_alarms)
{
    rig_send(alarms->rig, id,
             "\"prompt\": \"go\", \"max_tokens\": 1500, \"temperature\": 1, \"stream\": true");
    const char *text = "";
    for (int seq = 0;; seq++) {
        struct test_message message = client_receive(&alarms->rig->client);
        if (!message_find(&message, "seq")) {
            assert_string_equal(message_string(&message, "text"), text);
            return text;
        }
        assert_int_equal(message_number(&message, "seq"), seq);
        text = support_format("%s%s", text, message_string(&message, "text"));
        if (seq == 0)
            alarms_send(alarms, n_alarms, 1);
    }
}

static void test_a_chat_that_made_way_has_the_same_text(void **state)
{
    struct alarms alarms = alarms_open(state, 100);
    alarms_start_daemon(&alarms, "max_tokens: 3", "queue.parallel: 1\nmodel.context: 1600");
    const char *undisturbed = chat(&alarms, "1", 0);
    assert_string_equal(chat(&alarms, "2", 3), undisturbed);
    alarms_collect(&alarms, 3);
}

static void test_a_flood_of_high_priority_starves_nobody(void **state)
{
    struct alarms alarms = alarms_open(state, 3000);
    alarms_start_daemon(&alarms, "max_tokens: 200, priority: 9", "queue.parallel: 1");
    alarms_send(&alarms, 2000, ALARM_TOPICS);
    alarms_collect(&alarms, 1);
    rig_assert_serving(alarms.rig);
    struct test_message telemetry = rig_await_telemetry(alarms.rig, "task_t_received_total", 2000);
    assert_true(message_number(&telemetry, "backlog") > 1000);
}

static void test_a_result_waits_for_the_one_before_it(void **state)
{
    struct alarms alarms = alarms_open(state, 100);
    alarms_start_daemon(&alarms, "max_tokens: 1500", "model.context: 2048");
    client_publish(&alarms.sender, "in/0", "set 1200 rpm");
    client_publish(&alarms.sender, "in/0", rig_repeat("too long ", 2000));
    client_publish(&alarms.sender, "in/0", rig_repeat("too large ", 30000));
    client_publish(&alarms.sender, "in/0", rig_repeat("past a packet ", 80000));
    client_publish(&alarms.sender, "in/0", "stop");
    struct test_message results[5];
    for (size_t i = 0; i < COUNT_OF(results); i++)
        results[i] = client_receive(&alarms.listener);
    assert_string_equal(message_string(&results[0], "input.payload"), "set 1200 rpm");
    assert_string_equal(message_string(&results[1], "error.code"), "context_overflow");
    assert_string_equal(message_string(&results[2], "error.code"), "too_large");
    assert_string_equal(message_string(&results[3], "error.code"), "too_large");
    assert_string_equal(message_string(&results[4], "input.payload"), "stop");
}

static void test_jobs_of_one_topic_run_side_by_side(void **state)
{
    struct alarms alarms = alarms_open(state, 100);
    alarms_start_daemon(&alarms, "max_tokens: 500000", ENDLESS_CONTEXT);
    alarms_send(&alarms, 1, 1);
    client_publish(&alarms.sender, "in/0", rig_repeat("too large ", 30000));
    alarms_send(&alarms, 1, 1);
    rig_await_telemetry(alarms.rig, "active_requests", 2);
}

static void expect_expiry(struct alarms *alarms, bool has_expired)
{
    struct test_message result = client_receive(&alarms->listener);
    assert_int_equal(strstr(result.payload, "\"expired\"") != NULL, has_expired);
    assert_false(has_expired && message_find(&result, "tool_calls"));
}

/* On a busy machine a fresh command may really miss a short deadline, but not every time. */
static void expect_fresh_command(struct alarms *alarms, int silence_ms)
{
    for (int n_tries = 0; n_tries < MAX_TRIES; n_tries++) {
        poll(NULL, 0, silence_ms);
        client_publish(&alarms->sender, "in/0", "stop");
        if (!strstr(client_receive(&alarms->listener).payload, "\"expired\""))
            return;
    }
    fail_msg("every command has expired");
}

static void test_a_command_that_waited_at_the_broker_too_long_never_runs(void **state)
{
    struct alarms alarms = alarms_open(state, 100);
    alarms_start_daemon(&alarms, TOOLS ", timeout_ms: 1000",
                        "  u: {subscribe: slow, publish: out/slow, " TOOLS "}\n"
                        "  v: {subscribe: alarm, publish: out/alarm, max_tokens: 2, timeout_ms: 1000}");
    daemon_stop(&alarms.rig->daemon);
    client_publish(&alarms.sender, "in/0", "start");
    rig_send(alarms.rig, "late", SHORT ", \"timeout_ms\": 1000");
    client_publish(&alarms.sender, "slow", "start");
    client_publish(&alarms.sender, "alarm", "hot");
    poll(NULL, 0, 1100);
    alarms_respawn(&alarms);
    for (int i = 0; i < 3; i++) {
        struct test_message result = client_receive(&alarms.listener);
        assert_int_equal(strstr(result.payload, "\"expired\"") != NULL, strcmp(result.topic, "out/0") == 0);
    }
    rig_expect(alarms.rig, "late", "expired");
}

/* The connection stays open. Under 3.1.1 most of the commands wait in the broker's queue, which an
 * acknowledgement overtakes. */
static void test_a_command_that_a_stalled_link_delayed_never_runs(void **state)
{
    struct alarms alarms = alarms_open(state, 100);
    alarms_start_daemon(&alarms, TOOLS ", timeout_ms: 1500", "mqtt.version: 3.1.1");
    kill(alarms.rig->daemon.pid, SIGSTOP);
    alarms_send(&alarms, 100, 1);
    poll(NULL, 0, 1600);
    kill(alarms.rig->daemon.pid, SIGCONT);
    for (int i = 0; i < 100; i++)
        expect_expiry(&alarms, true);
    expect_fresh_command(&alarms, 1600); /* silence is no stall */
    assert_null(strstr(support_read_file(alarms.rig->daemon.log_path, NULL), "trying again"));
}

/* Or the broker would keep it for an actuator that is away. */
static void test_a_command_leaves_with_the_rest_of_its_time(void **state)
{
    struct alarms alarms = alarms_open(state, 100);
    alarms_start_daemon(&alarms, TOOLS ", timeout_ms: 100000", "");
    alarms_send(&alarms, 1, 1);
    assert_in_range(client_receive(&alarms.listener).expiry_s, 60, 100);
}

static void test_a_command_that_waited_in_the_backlog_too_long_never_runs(void **state)
{
    struct alarms alarms = alarms_open(state, 100);
    alarms_start_daemon(&alarms, "max_tokens: 500000", ENDLESS_CONTEXT); /* so no job ends in this run */
    client_send(&alarms.sender, &(struct test_message){ .topic = "in/0", .payload = "start", .expiry_s = 2 });
    client_publish(&alarms.sender, "in/0", "stop");
    rig_await_telemetry(alarms.rig, "task_t_received_total", 2);
    daemon_end(&alarms.rig->daemon, SIGTERM);
    poll(NULL, 0, 2000);
    alarms_start_daemon(&alarms, TOOLS, "");
    expect_expiry(&alarms, true);
    expect_expiry(&alarms, false);
}

static void test_a_command_that_expired_may_be_given_again_despite_dedupe(void **state)
{
    struct alarms alarms = alarms_open(state, 100);
    alarms_start_daemon(&alarms, TOOLS ", dedupe: 1h, timeout_ms: 1000", "");
    daemon_stop(&alarms.rig->daemon);
    client_publish(&alarms.sender, "in/0", "stop");
    poll(NULL, 0, 1100);
    alarms_respawn(&alarms);
    expect_expiry(&alarms, true);
    daemon_await_status(&alarms.rig->broker, "up");
    rig_assert_serving(alarms.rig);
    expect_fresh_command(&alarms, 0);
    client_publish(&alarms.sender, "in/0", "stop");
    rig_await_telemetry(alarms.rig, "task_t_filtered_total", 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_another_topic_and_a_caller_overtake_a_flood),
        RIG_TEST(test_an_alarm_starts_though_chats_hold_every_slot),
        RIG_TEST(test_a_chat_that_made_way_has_the_same_text),
        RIG_TEST(test_a_flood_of_high_priority_starves_nobody),
        RIG_TEST(test_a_result_waits_for_the_one_before_it),
        RIG_TEST(test_jobs_of_one_topic_run_side_by_side),
        RIG_TEST(test_a_command_that_waited_at_the_broker_too_long_never_runs),
        RIG_TEST(test_a_command_that_a_stalled_link_delayed_never_runs),
        RIG_TEST(test_a_command_leaves_with_the_rest_of_its_time),
        RIG_TEST(test_a_command_that_waited_in_the_backlog_too_long_never_runs),
        RIG_TEST(test_a_command_that_expired_may_be_given_again_despite_dedupe),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
