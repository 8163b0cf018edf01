/* SIGHUP: new tasks and defaults, beside the requests that were accepted before. */
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/support/endless.h"
#include "tests/support/fake_systemd.h"
#include "tests/support/outage.h"
#include "tests/support/process.h"
#include "tests/support/reloading.h"

#define ONE_AT_A_TIME ENDLESS_CONFIG "queue.parallel: 1\n"
#define TASK(name, filter, n_tokens)                                                                         \
    "  " name ": {subscribe: " filter ", publish: out/" name ", prompt: '{payload}', max_tokens: " #n_tokens \
    "}\n"

static int count_tokens(struct test_message final)
{
    return (int)message_number(&final, "usage.completion_tokens");
}

static void test_requests_keep_the_settings_they_were_accepted_with(void **state)
{
    const char *model = support_endless_model(false);
    struct rig *rig = rig_start(
        state, model, ONE_AT_A_TIME "generation.max_tokens: 3\ntasks: {gone: {prompt: hi, max_tokens: 7}}");
    rig_occupy(rig, "long");
    rig_send(rig, "first", "\"prompt\": \"hi\"");
    rig_send(rig, "task", "\"task\": \"gone\"");
    rig_await_reading(rig);
    reloading_apply(rig, model, ONE_AT_A_TIME "generation.max_tokens: 4");
    rig_send(rig, "second", "\"prompt\": \"hi\"");
    rig_send(rig, "late", "\"task\": \"gone\"");
    rig_expect(rig, "late", "unknown_task");
    reloading_apply(rig, model, ONE_AT_A_TIME "generation.max_tokens: 5");
    rig_send(rig, "third", "\"prompt\": \"hi\"");

    rig_cancel(rig, "long");
    assert_int_equal(count_tokens(rig_expect(rig, "first", NULL)), 3);
    struct test_message final = rig_expect(rig, "task", NULL);
    assert_string_equal(message_string(&final, "task"), "gone");
    assert_int_equal(count_tokens(final), 7);
    assert_int_equal(count_tokens(rig_expect(rig, "second", NULL)), 4);
    assert_int_equal(count_tokens(rig_expect(rig, "third", NULL)), 5);
}

static bool is_replayed(struct rig *rig, const char *id, int n_tokens)
{
    rig_send(rig, id, "\"prompt\": \"hi\"");
    struct test_message final = rig_expect(rig, id, NULL);
    assert_int_equal(count_tokens(final), n_tokens);
    return message_find(&final, "replayed") != NULL;
}

static void test_answers_under_earlier_settings_are_not_replayed(void **state)
{
    const char *model = support_endless_model(false);
    struct rig *rig = rig_start(state, model, ONE_AT_A_TIME "generation.max_tokens: 3");
    assert_false(is_replayed(rig, "stored", 3));
    assert_true(is_replayed(rig, "stored", 3));
    rig_occupy(rig, "long");
    rig_send(rig, "waiting", "\"prompt\": \"hi\"");
    rig_await_reading(rig);
    reloading_apply(rig, model, ONE_AT_A_TIME "generation.max_tokens: 4");
    rig_cancel(rig, "long");
    assert_int_equal(count_tokens(rig_expect(rig, "waiting", NULL)), 3);

    assert_false(is_replayed(rig, "stored", 4));
    assert_false(is_replayed(rig, "waiting", 4));
    assert_true(is_replayed(rig, "waiting", 4));
}

static void assert_next_result(struct test_client *plant, const char *topic, int n_tokens)
{
    struct test_message result = client_receive(plant);
    assert_string_equal(result.topic, topic);
    assert_int_equal(count_tokens(result), n_tokens);
}

static void follow_subscriptions(void **state, const char *yaml)
{
    const char *model = support_endless_model(false);
    const char *start = support_format(ENDLESS_CONFIG "%s\ntasks:\n", yaml);
    struct rig *rig = rig_start_broker(state, "log_type all");
    rig->daemon = daemon_start(&rig->broker, model, start);
    struct test_client plant = client_open(&rig->broker, true, "out/#");
    rig_occupy(rig, "long");
    reloading_apply(rig, model, support_format("%s" TASK("a", "in/a", 2) TASK("b", "in/b", 2), start));
    client_publish(&plant, "in/a", "hot");
    assert_next_result(&plant, "out/a", 2);

    reloading_apply(rig, model, support_format("%s" TASK("c", "in/c/+", 4) TASK("b", "in/b", 3), start));
    client_publish(&plant, "in/a", "hot");
    client_publish(&plant, "in/b", "hot");
    assert_next_result(&plant, "out/b", 3);
    client_publish(&plant, "in/c/1", "hot");
    assert_next_result(&plant, "out/c", 4);
    struct test_message info = reloading_await_info(rig, "reloads", "2");
    assert_string_equal(json_string_value(json_array_get(message_find(&info, "tasks"), 0)), "c");
    assert_int_equal(message_number(&info, "reloads"), 2);
    support_assert_contains(support_read_file(rig->broker.log_path, NULL), "Received UNSUBSCRIBE");
    assert_null(strstr(support_read_file(rig->daemon.log_path, NULL), "trying again"));
    rig_cancel(rig, "long");
    client_close(&plant);
}

static void test_subscriptions_follow(void **state)
{
    follow_subscriptions(state, "");
}

static void test_shared_subscriptions_follow_under_3_1_1(void **state)
{
    follow_subscriptions(state, "mqtt.version: 3.1.1\nmqtt.pool: line");
}

static void test_reload_during_an_outage(void **state)
{
    const char *model = support_endless_model(false);
    struct rig *rig = rig_start(state, model, "");
    rig_assert_serving(rig);
    broker_stop(&rig->broker);
    daemon_await_log(&rig->daemon, "trying again");
    reloading_apply(rig, model, "tasks:\n" TASK("a", "in/a", 2));
    broker_start(&rig->broker);
    daemon_await_status(&rig->broker, "up");
    struct test_client plant = client_open(&rig->broker, true, "out/#");
    client_publish(&plant, "in/a", "hot");
    assert_next_result(&plant, "out/a", 2);
    client_close(&plant);
}

/* Mosquitto's plugin lets the daemon's own topics and in/a through, and no others. */
/* The second port grants the daemon's own topics, and of the tasks' only this one. */
static const char *granting(const char *filter)
{
    const char *path = process_new_file("security.json");
    const char *rules =
        support_format("{\"defaultACLAccess\": {\"publishClientSend\": true, \"publishClientReceive\": true, "
                       "\"subscribe\": false, \"unsubscribe\": true}, \"anonymousGroup\": \"g\", "
                       "\"groups\": [{\"groupname\": \"g\", \"roles\": [{\"rolename\": \"r\"}]}], "
                       "\"roles\": [{\"rolename\": \"r\", \"acls\": ["
                       "{\"acltype\": \"publishClientSend\", \"topic\": \"$CONTROL/#\", \"allow\": true}, "
                       "{\"acltype\": \"subscribePattern\", \"topic\": \"slm/#\", \"allow\": true}, "
                       "{\"acltype\": \"subscribePattern\", \"topic\": \"%s\", \"allow\": true}]}]}",
                       filter);
    support_write_file(path, rules, strlen(rules));
    return support_format("allow_anonymous true\nplugin %splugin_opt_config_file %s",
                          support_run("ls /usr/lib/*/mosquitto_dynamic_security.so").out, path);
}

static void test_refused_subscription_leaves_the_connection(void **state)
{
    struct rig *rig = rig_start_broker(state, granting("in/a"));
    const char *model = support_endless_model(false);
    rig->broker.url = support_format("127.0.0.1:%d", rig->broker.second_port);
    rig->daemon = daemon_start(&rig->broker, model, "");
    struct test_client plant = client_open(&rig->broker, true, "out/#");
    for (int i = 1; i <= 2; i++) {
        reloading_send(rig, model, "tasks:\n" TASK("b", "in/b", 2) TASK("a", "in/a", 2));
        reloading_await_lines(rig, "reload failed in part", i);
        reloading_await_info(rig, "reload_error", "refused the subscription to in/b");
        client_publish(&plant, "in/a", "hot");
        assert_next_result(&plant, "out/a", 2);
    }
    reloading_apply(rig, model, "tasks:\n" TASK("a", "in/a", 2));
    rig_assert_serving(rig);
    assert_null(strstr(support_read_file(rig->daemon.log_path, NULL), "trying again"));
    client_close(&plant);
}

/* The unit's own line, as systemd would run it. */
static struct support_result run_exec_reload(const struct rig *rig)
{
    const char *line =
        support_run("sed -n 's|^ExecReload=||; T; s|/usr/local/bin/slmd|%s|; s|/etc/slmd/slmd.yaml|%s|; "
                    "s|\\$\\$|$|g; p' systemd/slmd.service",
                    support_program("slmd"), rig->daemon.config_path)
            .out;
    return support_run("(MAINPID=%d %s)", (int)rig->daemon.pid, line);
}

static void test_systemctl_reload_fails_on_a_bad_file(void **state)
{
    struct rig *rig = rig_start(state, support_endless_model(false), "");
    assert_int_equal(run_exec_reload(rig).status, 0);
    reloading_await_lines(rig, "reloaded", 1);
    support_run("(echo 'memory.limt: 1G' >>%s)", rig->daemon.config_path);
    struct support_result result = run_exec_reload(rig);
    assert_int_equal(result.status, 78);
    support_assert_contains(result.err, "memory.limt: unknown key");
    reloading_await_info(rig, "reload_error", "memory.limt");
    rig_assert_serving(rig);
}

static void assert_refused_task_stops_nothing_else(void **state, const char *yaml)
{
    struct rig *rig = rig_start_broker(state, granting("in/a"));
    outage_spawn(
        rig, "127.0.0.1", rig->broker.second_port,
        support_format(QUICK_RECONNECT "%s\ntasks:\n" TASK("b", "in/b", 3) TASK("a", "in/a", 2), yaml), NULL);
    daemon_await_status(&rig->broker, "up");
    outage_restart_broker(rig);
    outage_assert_up(rig);
    reloading_await_lines(rig, "refused the subscription to in/b; check its ACL; serving without it", 2);
    daemon_await_log(&rig->daemon, "the broker has not kept the session");
    rig_await_trouble(rig, "the broker refused the subscription to in/b; check its ACL");
    struct test_client plant = client_open(&rig->broker, true, "out/#");
    client_publish(&plant, "in/a", "hot");
    assert_next_result(&plant, "out/a", 2);

    const char *grant = "{\"commands\": [{\"command\": \"setDefaultACLAccess\", "
                        "\"acls\": [{\"acltype\": \"subscribe\", \"allow\": true}]}]}";
    assert_int_equal(
        support_run("mosquitto_pub -h 127.0.0.1 -p %d -q 1 -t '$CONTROL/dynamic-security/v1' -m '%s'",
                    rig->broker.second_port, grant)
            .status,
        0);
    daemon_await_log(&rig->daemon, "every subscription is granted");
    rig_await_trouble(rig, "");
    client_publish(&plant, "in/b", "hot");
    assert_next_result(&plant, "out/b", 3);
    client_close(&plant);
}

static void test_refused_task_stops_nothing_else_under_5(void **state)
{
    assert_refused_task_stops_nothing_else(state, "");
}

static void test_refused_task_stops_nothing_else_under_3_1_1(void **state)
{
    assert_refused_task_stops_nothing_else(state, "mqtt.version: 3.1.1");
}

static void test_bad_file_changes_nothing_and_says_why(void **state)
{
    const char *model = support_endless_model(false);
    struct rig *rig = rig_start_broker(state, NULL);
    struct fake_systemd manager = fake_systemd_open(false);
    rig->daemon = daemon_spawn(daemon_configure(model, rig->broker.url, "generation.max_tokens: 3"),
                               manager.environment);
    fake_systemd_await(&manager, "READY=1");
    daemon_await_status(&rig->broker, "up");
    assert_false(is_replayed(rig, "stored", 3));
    const char *const cases[][2] = {
        { "generation.max_tokns: 4", "slmd.yaml:5: generation.max_tokns: unknown key" },
        { "tasks: [", "not valid YAML" },
        { "tasks: {a: {prompt: hi, schema: {type: thing}}}", "tasks.a.schema" },
        { "tasks: {a: {prompt: hi, documents: absent.db}}", "tasks.a.documents" },
        { "memory.limit: 8MiB", "the smallest limit that works" },
        { NULL, "cannot read" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        if (cases[i][0])
            reloading_send(rig, model, cases[i][0]);
        else
            assert_int_equal(unlink(rig->daemon.config_path) || kill(rig->daemon.pid, SIGHUP), 0);
        fake_systemd_await(&manager, "RELOADING=1\nMONOTONIC_USEC=");
        const char *status = fake_systemd_await(&manager, "STATUS=reload failed: ");
        support_assert_contains(status, cases[i][1]);
        support_assert_contains(status, "; connected to");
        fake_systemd_await(&manager, "READY=1");
        daemon_await_log(&rig->daemon, cases[i][1]);
        reloading_await_info(rig, "reload_error", cases[i][1]);
        assert_true(is_replayed(rig, "stored", 3));
        assert_false(is_replayed(rig, support_format("new%zu", i), 3));
    }
    reloading_send(rig, model, "generation.max_tokens: 4");
    fake_systemd_await(&manager, "STATUS=connected to");
    fake_systemd_await(&manager, "READY=1");
    assert_false(is_replayed(rig, "stored", 4));
    struct test_message info = reloading_await_info(rig, "reloads", "1");
    assert_null(message_find(&info, "reload_error"));
    fake_systemd_close(&manager);
}

static void test_keys_that_need_a_restart_are_named_and_kept(void **state)
{
    const char *model = support_endless_model(false);
    struct rig *rig = rig_start(state, model, "telemetry.interval: 1h");
    reloading_apply(rig, model,
                    "node: other\nmqtt.username: me\nqueue: {parallel: 9, timeout: 7s}\n"
                    "telemetry.interval: 50ms\ntasks:\n" TASK("a", "'in/{node}'", 2));
    daemon_await_log(&rig->daemon,
                     "only a restart applies the change of node, mqtt.username, queue.parallel\n");
    struct test_client plant = client_open(&rig->broker, true, "out/#");
    client_publish(&plant, "in/" TEST_NODE, "hot");
    assert_next_result(&plant, "out/a", 2);
    client_close(&plant);
    rig_await_telemetry(rig, "requests_total", 1);
    struct test_message info = reloading_await_info(rig, "reloads", "1");
    assert_int_equal(message_number(&info, "limits.parallel"), 4);
    assert_int_equal(message_number(&info, "limits.timeout_ms"), 7000);
}

/* Their prompt is longer than any that the first plan allowed for. */
static void test_tasks_that_outgrow_the_plan_get_a_new_one(void **state)
{
    const char *model = support_endless_model(false);
    const char *small = ENDLESS_CONFIG "queue.max_request_size: 256\n";
    struct rig *rig = rig_start(state, model, small);
    reloading_apply(
        rig, model,
        support_format("%stasks: {a: {prompt: '%s', max_tokens: 1}}", small, rig_repeat(" the", 3000)));
    daemon_await_log(&rig->daemon, "the tasks need a new memory plan");
    rig_send(rig, "1", "\"task\": \"a\"");
    struct test_message final = rig_expect(rig, "1", NULL);
    assert_true(message_number(&final, "usage.cached_tokens") > 2000);
}

static void test_largest_file_reloads_inside_the_smallest_limit(void **state)
{
    const char *model = support_endless_model(false), *properties = "", *tasks = "";
    for (int i = 0; i < 50; i++)
        properties = support_format("%sfield%d: {type: integer, maximum: %d}, ", properties, i, i);
    for (int i = 0; i < 60; i++)
        tasks = support_format("%s  t%d: {schema: {type: object, properties: {%s}}}\n", tasks, i, properties);
    assert_true(strlen(tasks) > 110000);
    const char *yaml = support_format("queue.max_request_size: 1KiB\ntasks:\n%s", tasks);
    struct rig *rig = rig_start_broker(state, NULL);
    uint64_t limit_bytes = rig_start_at_smallest_limit(rig, model, rig->broker.url, yaml);
    kill(rig->daemon.pid, SIGHUP);
    daemon_await_log(&rig->daemon, "reloaded, with 60 tasks");
    rig_assert_serving(rig);
    assert_true(rig_has_sanitizer() || rig_memory(rig, "VmHWM") < limit_bytes);
    daemon_stop(&rig->daemon);

    rig->daemon = daemon_start(&rig->broker, model, "queue.max_request_size: 1KiB");
    reloading_send(rig, model, yaml);
    daemon_await_log(&rig->daemon, "reloaded, with 60 tasks");
}

/* A FIFO holds the daemon in its first read of the configuration. */
static void test_signal_during_the_start_is_kept_for_later(void **state)
{
    struct rig *rig = rig_start_broker(state, NULL);
    const char *path = process_new_file("slmd.yaml");
    const char *real = daemon_configure(support_endless_model(false), rig->broker.url, "");
    assert_int_equal(support_run("mkfifo %s", path).status, 0);
    rig->daemon = daemon_spawn(path, NULL);
    assert_int_equal(support_run("exec 3>%s && kill -HUP %d && cat %s >&3 && mv %s %s", path,
                                 (int)rig->daemon.pid, real, real, path)
                         .status,
                     0);
    daemon_await_log(&rig->daemon, "reloaded");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_requests_keep_the_settings_they_were_accepted_with),
        RIG_TEST(test_answers_under_earlier_settings_are_not_replayed),
        RIG_TEST(test_subscriptions_follow),
        RIG_TEST(test_shared_subscriptions_follow_under_3_1_1),
        RIG_TEST(test_reload_during_an_outage),
        RIG_TEST(test_refused_subscription_leaves_the_connection),
        RIG_TEST(test_systemctl_reload_fails_on_a_bad_file),
        RIG_TEST(test_refused_task_stops_nothing_else_under_5),
        RIG_TEST(test_refused_task_stops_nothing_else_under_3_1_1),
        RIG_TEST(test_bad_file_changes_nothing_and_says_why),
        RIG_TEST(test_keys_that_need_a_restart_are_named_and_kept),
        RIG_TEST(test_tasks_that_outgrow_the_plan_get_a_new_one),
        RIG_TEST(test_largest_file_reloads_inside_the_smallest_limit),
        RIG_TEST(test_signal_during_the_start_is_kept_for_later),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
