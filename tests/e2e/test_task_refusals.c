/* Results that the broker will not take, for its access rules or for their size. */
#include <signal.h>
#include <string.h>

#include "base/util.h"
#include "tests/support/alarms.h"
#include "tests/support/endless.h"
#include "tests/support/outage.h"

#define TOOLS "max_tokens: 40, tools: [{name: stop, parameters: {type: object, properties: {}}}]"

static void allow(const struct rig *rig, const char *filter)
{
    const char *acl = support_format("topic read in/#\ntopic readwrite slm/#\ntopic write %s\n", filter);
    support_write_file(support_scratch("acl"), acl, strlen(acl));
    if (rig->broker.pid)
        kill(rig->broker.pid, SIGHUP);
}

/* Of the task's results, only those for out/1 pass. */
static struct alarms start_with_acl(void **state, const char *task)
{
    struct alarms alarms = alarms_open(state, 1000);
    struct rig *rig = alarms.rig;
    broker_stop(&rig->broker);
    allow(rig, "out/1");
    broker_configure(&rig->broker,
                     support_format("allow_anonymous true\nacl_file %s", support_scratch("acl")));
    broker_start(&rig->broker);
    alarms_connect(&alarms);
    outage_spawn(rig, "127.0.0.1", rig->broker.second_port, alarms_config(&alarms, task, ""),
                 alarms.environment);
    daemon_await_status(&rig->broker, "up");
    return alarms;
}

static void test_refused_results_wait_in_order_and_hold_up_no_others(void **state)
{
    struct alarms alarms = start_with_acl(state, "max_tokens: 1");
    alarms_send(&alarms, 400, ALARM_TOPICS); /* far more than the outbox holds of jobs */
    alarms_collect(&alarms, 100);
    alarms_await_trouble(&alarms, "the broker refuses results for out/");
    rig_await_telemetry(alarms.rig, "task_t_done_total", 400);
    daemon_stop(&alarms.rig->daemon);
    alarms_respawn(&alarms);
    alarms_await_trouble(&alarms, "the broker refuses results for out/");

    allow(alarms.rig, "out/#");
    alarms_send(&alarms, 100, ALARM_TOPICS);
    alarms_collect(&alarms, alarms.n_sent);
    alarms_await_trouble(&alarms, NULL);
    struct test_message telemetry = rig_await_telemetry(alarms.rig, "backlog", 0);
    assert_int_equal(message_number(&telemetry, "lost_total"), 0);
    assert_int_equal(message_number(&telemetry, "task_t_done_total"), 100); /* none has run twice */
}

static void test_a_refused_result_is_lost_only_at_its_max_age(void **state)
{
    struct alarms alarms = start_with_acl(state, "max_tokens: 1, max_age: 1500ms");
    alarms_send(&alarms, 1, 1);
    alarms_await_trouble(&alarms, "refused until their max_age");
    rig_await_telemetry(alarms.rig, "task_t_lost_total", 1);
    rig_await_telemetry(alarms.rig, "backlog", 0);
}

/* While the result of task t is refused, those of u go through the backlog too. */
static void test_an_old_result_is_sent_if_its_topic_works_again(void **state)
{
    struct alarms alarms =
        start_with_acl(state, "max_tokens: 1}\n  u: {subscribe: in/u/+, publish: 'late/{1}', max_age: 1ms");
    struct rig *rig = alarms.rig;
    struct test_client reader = client_open(&rig->broker, true, "late/#");
    alarms_send(&alarms, 1, 1);
    client_publish(&alarms.sender, "in/u/a", "first");
    rig_await_telemetry(rig, "task_u_lost_total", 1);
    allow(rig, "late/#");
    client_publish(&alarms.sender, "in/u/a", "second");
    support_assert_contains(client_receive(&reader).payload, "second");
    client_close(&reader);
}

static void test_a_refused_command_becomes_an_error(void **state)
{
    struct alarms alarms = start_with_acl(state, TOOLS ", errors: out/1");
    alarms_send(&alarms, 1, 1);
    struct test_message error = client_receive(&alarms.listener);
    assert_string_equal(message_string(&error, "error.code"), "forbidden_topic");
    support_assert_contains(message_string(&error, "error.message"), "out/0: Not authorized");
}

/* The first limit is announced, and the second is not. Results of one topic that end together are sent at
 * once. */
static void test_the_error_for_a_large_result_keeps_its_place(void **state)
{
    static const char *const limits[] = { "max_packet_size 3000", "message_size_limit 3000" };
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        struct rig *rig = rig_start_broker(state, support_format("allow_anonymous true\n%s", limits[i]));
        struct test_client reader = client_open(&rig->broker, true, "out");
        rig->daemon =
            daemon_start(&rig->broker, support_endless_model(false),
                         "generation.top_k: 8\ntasks: {t: {subscribe: in, publish: out, each: payload, "
                         "prompt: '{item.a}', max_tokens: 50}}");
        client_publish(&rig->client, "in",
                       support_format("[{\"a\": 1}, {\"a\": 2, \"b\": \"%s\"}, {\"a\": 3}, {\"a\": 4}]",
                                      rig_repeat("x", 2800)));
        for (int n = 1; n <= 4; n++)
            support_assert_contains(client_receive(&reader).payload,
                                    n == 2 ? "too_large" : support_format("\\\"a\\\": %d", n));
        client_close(&reader);
        rig_teardown(state);
        rig_setup(state);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_refused_results_wait_in_order_and_hold_up_no_others),
        RIG_TEST(test_a_refused_result_is_lost_only_at_its_max_age),
        RIG_TEST(test_an_old_result_is_sent_if_its_topic_works_again),
        RIG_TEST(test_a_refused_command_becomes_an_error),
        RIG_TEST(test_the_error_for_a_large_result_keeps_its_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
