/* No alarm is lost: restarts, power cuts, and disks that fail. */
#include <signal.h>
#include <sqlite3.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/support/alarms.h"
#include "tests/support/process.h"

#define QUICK "max_tokens: 20"
#define STUCK "max_tokens: 500000" /* with ENDLESS_CONTEXT no job ever ends */
#define ENDLESS_CONTEXT "model.context: 1048576\n"
#define MAX_ALARMS 8000

static void terminate(struct alarms *alarms)
{
    alarms_restart_daemon(alarms, SIGTERM);
}

static void crash(struct alarms *alarms)
{
    alarms_restart_daemon(alarms, SIGKILL);
}

/* Each fault comes while alarms arrive and results leave. How many results were under way, and so are
 * repeated, depends on the machine. */
static void survive(void **state, void (*fault)(struct alarms *), bool may_repeat)
{
    for (int v5 = 0; v5 < 2; v5++) {
        struct alarms alarms = alarms_open(state, MAX_ALARMS);
        alarms_start_daemon(&alarms, QUICK, v5 ? "" : "mqtt.version: 3.1.1");
        for (int i = 0; i < 2; i++) {
            alarms_send(&alarms, 40, ALARM_TOPICS);
            alarms_collect(&alarms, alarms.n_answered + 10);
            alarms_send(&alarms, 40, ALARM_TOPICS);
            fault(&alarms);
            daemon_await_log(&alarms.rig->daemon, "ready");
        }
        alarms_collect(&alarms, alarms.n_sent);
        assert_true(may_repeat || alarms.n_repeats == 0);
        rig_await_telemetry(alarms.rig, "backlog", 0);
        rig_teardown(state);
        rig_setup(state);
    }
}

static void test_sigterm_in_a_flood(void **state)
{
    survive(state, terminate, false);
}

static void test_sigkill_in_a_flood(void **state)
{
    survive(state, crash, true);
}

static void test_power_cut_in_a_flood(void **state)
{
    survive(state, alarms_cut_power, true);
}

static void test_broker_restart_in_a_flood(void **state)
{
    survive(state, alarms_restart_broker, true);
}

static int count_jobs(const struct alarms *alarms, const char *condition)
{
    sqlite3 *db;
    sqlite3_stmt *row;
    sqlite3_open(support_format("%s/state/state.db", alarms->disk), &db);
    sqlite3_busy_timeout(db, PATIENCE_MS);
    sqlite3_prepare_v2(db, support_format("SELECT count(*) FROM jobs WHERE %s", condition), -1, &row, NULL);
    assert_int_equal(sqlite3_step(row), SQLITE_ROW);
    int count = sqlite3_column_int(row, 0);
    sqlite3_finalize(row);
    sqlite3_close(db);
    return count;
}

static void test_what_was_done_before_a_crash_is_not_repeated(void **state)
{
    struct alarms alarms = alarms_open(state, MAX_ALARMS);
    alarms_start_daemon(&alarms, QUICK, "");
    alarms_send(&alarms, 40, ALARM_TOPICS);
    alarms_collect(&alarms, 40);
    rig_await_telemetry(alarms.rig, "backlog", 0);
    for (double start_ms = monotonic_ms(); count_jobs(&alarms, "true") > 0;)
        assert_true(process_keep_waiting(start_ms));
    crash(&alarms);
    alarms_collect(&alarms, alarms.n_sent);
    assert_int_equal(alarms.n_repeats, 0);
}

static void test_a_failing_disk_costs_no_alarm_and_is_told(void **state)
{
    static const char *const faults[][2] = { { "full", "disk is full" },
                                             { "read-only", "is unusable" },
                                             { "slow", "is slow" } };
    struct alarms alarms = alarms_open(state, MAX_ALARMS);
    alarms_start_daemon(&alarms, QUICK, "");
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        alarms_await_trouble(&alarms, NULL);
        alarms_send(&alarms, 50, ALARM_TOPICS);
        alarms_set_fault(&alarms, faults[i][0], true);
        alarms_send(&alarms, 50, ALARM_TOPICS);
        alarms_await_trouble(&alarms, faults[i][1]);
        alarms_collect(&alarms, alarms.n_sent);
        rig_assert_serving(alarms.rig);
        alarms_set_fault(&alarms, faults[i][0], false);
    }
    struct test_message telemetry = rig_await_telemetry(alarms.rig, "backlog", 0);
    assert_int_equal(message_number(&telemetry, "lost_total"), 0);
    assert_int_equal(message_number(&telemetry, "task_t_done_total"), alarms.n_sent);
}

static void test_a_directory_that_cannot_be_made(void **state)
{
    struct alarms alarms = alarms_open(state, MAX_ALARMS);
    alarms_set_fault(&alarms, "state", true);
    alarms_start_daemon(&alarms, QUICK, "");
    alarms_await_trouble(&alarms, "state directory is unusable");
    alarms_send(&alarms, 100, ALARM_TOPICS);
    alarms_collect(&alarms, 100);
}

static struct alarms store_alarms(void **state, size_t count, size_t n_topics, const char *yaml)
{
    struct alarms alarms = alarms_open(state, MAX_ALARMS);
    alarms_start_daemon(&alarms, STUCK, support_format(ENDLESS_CONTEXT "%s", yaml));
    alarms_send(&alarms, count, n_topics);
    rig_await_telemetry(alarms.rig, "task_t_received_total", (double)count);
    return alarms;
}

static void test_a_damaged_database_is_set_aside_and_the_rest_is_saved(void **state)
{
    struct alarms alarms = store_alarms(state, 300, ALARM_TOPICS, "");
    daemon_stop(&alarms.rig->daemon);
    /* The page that holds alarm 150. */
    assert_int_equal(support_run("cd %s/state && dd if=/dev/zero of=state.db bs=1024 count=1 conv=notrunc "
                                 "seek=$(($(grep -abo '150 hot' state.db | tail -1 | cut -d: -f1) / 1024))",
                                 alarms.disk)
                         .status,
                     0);
    alarms_start_daemon(&alarms, "max_tokens: 1", "");
    alarms_await_trouble(&alarms, "damaged");
    struct test_message telemetry = rig_await_telemetry(alarms.rig, "backlog", 0);
    size_t n_lost = (size_t)message_number(&telemetry, "lost_total");
    assert_in_range(n_lost, 1, 30);
    alarms_collect(&alarms, 300 - n_lost);
    assert_int_equal(access(support_format("%s/state/damaged.db", alarms.disk), F_OK), 0);
}

static void test_a_file_that_is_no_database(void **state)
{
    struct alarms alarms = alarms_open(state, MAX_ALARMS);
    support_run("cd %s && mkdir state && yes | head -c 9000 >state/state.db", alarms.disk);
    alarms_start_daemon(&alarms, QUICK, "");
    alarms_await_trouble(&alarms, "damaged");
    alarms_send(&alarms, 50, ALARM_TOPICS);
    crash(&alarms);
    alarms_collect(&alarms, alarms.n_sent);
}

static void test_a_full_backlog_drops_the_oldest_of_the_busiest_topic(void **state)
{
    struct alarms alarms = store_alarms(state, 8, ALARM_TOPICS, "state.max_size: 1MiB");
    for (int i = 0; i < 1500; i++)
        client_publish(&alarms.sender, "in/flood", support_format("%d %s", i, rig_repeat("x", 900)));
    alarms_await_trouble(&alarms, "the backlog is full");
    for (double start_ms = monotonic_ms(); count_jobs(&alarms, "payload + 0 = 1499") == 0;)
        assert_true(process_keep_waiting(start_ms));
    int n_kept = count_jobs(&alarms, "true");
    assert_int_equal(count_jobs(&alarms, "topic != 'in/flood'"), 8);
    assert_int_equal(count_jobs(&alarms, "payload + 0 >= 1000"), 500);
    rig_await_telemetry(alarms.rig, "backlog", n_kept);
    struct test_message telemetry = rig_await_telemetry(alarms.rig, "lost_total", 1508 - n_kept);
    assert_int_equal(message_number(&telemetry, "task_t_lost_total"), 1508 - n_kept);
}

static void test_a_filter_that_was_removed_while_away_is_given_up(void **state)
{
    struct alarms alarms = alarms_open(state, MAX_ALARMS);
    alarms_start_daemon(&alarms, QUICK, "  u: {subscribe: 'old/#'}");
    daemon_stop(&alarms.rig->daemon);
    alarms_start_daemon(&alarms, QUICK, "");
    rig_assert_serving(alarms.rig);
    daemon_stop(&alarms.rig->daemon);
    process_end(alarms.rig->broker.pid, SIGTERM);
    alarms.rig->broker.pid = 0;
    assert_int_equal(support_run("grep -qaF 'in/+' %s/mosquitto.db", alarms.disk).status, 0);
    assert_int_equal(support_run("grep -qaF 'old/#' %s/mosquitto.db", alarms.disk).status, 1);
}

static struct support_result history(const struct alarms *alarms, const char *options)
{
    return support_run("%s history -c %s %s", support_program("slmctl"), alarms->rig->daemon.config_path,
                       options);
}

/* The sample is never changed: each release must open it. */
static void test_the_state_of_version_1_opens(void **state)
{
    struct alarms alarms = alarms_open(state, MAX_ALARMS);
    sqlite3 *db;
    support_run("mkdir %s/state", alarms.disk);
    sqlite3_open(support_format("%s/state/state.db", alarms.disk), &db);
    assert_int_equal(
        sqlite3_exec(db, support_read_file("tests/recorded/state-v1.sql", NULL), NULL, NULL, NULL),
        SQLITE_OK);
    sqlite3_close(db);
    alarms.n_sent = 3;
    struct test_client reader = client_open(&alarms.rig->broker, true, "kept/0");
    alarms_start_daemon(&alarms, QUICK ", history: 30d, max_age: 366d", "");
    alarms_collect(&alarms, 3);
    assert_string_equal(alarms.ids[2], "5a3c1f07-4");
    assert_string_equal(client_receive(&reader).payload, "high");
    client_close(&reader);
    alarms_await_trouble(&alarms, NULL);
    support_assert_contains(history(&alarms, "--json").out, "\"input\": \"pump 7 is hot\"");
}

static void test_history_is_kept_only_where_it_is_set(void **state)
{
    struct alarms alarms = alarms_open(state, MAX_ALARMS);
    alarms_start_daemon(&alarms, "history: 1d, clients: [me], temperature: 0, schema: {enum: [low, high]}",
                        "  u: {subscribe: secret, max_tokens: 2}");
    client_publish(&alarms.sender, "secret", "the code is 4711");
    rig_expect(alarms.rig, NULL, NULL);
    client_publish(&alarms.sender, "in/0", "pump \x1b[2J\n7");
    struct test_message first = client_receive(&alarms.listener);
    rig_ask(alarms.rig, "'task': 't', 'prompt': 'by name'", NULL);
    rig_await_telemetry(alarms.rig, "backlog", 0);
    daemon_stop(&alarms.rig->daemon);
    assert_int_equal(support_run("grep -rqa 4711 %s/state", alarms.disk).status, 1);
    const char *revision = message_string(&first, "revision"), *plain = history(&alarms, "--since 1h").out;
    support_assert_contains(plain, support_format("t  revision %s  in/0", revision));
    support_assert_contains(plain, "input: pump ?[2J?7\n");
    assert_string_equal(history(&alarms, "--since 1ms").out, "");
    support_assert_contains(history(&alarms, "--task u").err, "nothing is kept");
    const char *cases = support_scratch("cases.jsonl");
    support_assert_contains(history(&alarms, support_format("--cases | tee %s", cases)).out,
                            "\"input\": \"by name\", \"settings\": {}, \"expected\": \"");
    struct support_result score = support_run("%s score -c %s --task t --json %s", support_program("slmctl"),
                                              alarms.rig->daemon.config_path, cases);
    assert_int_equal(score.status, 0);
    assert_null(strstr(score.out, "\"right\": false"));

    alarms_start_daemon(&alarms, "history: 1d, temperature: 0, schema: {enum: [low, high, off]}", "");
    client_publish(&alarms.sender, "in/0", "again");
    struct test_message second = client_receive(&alarms.listener);
    assert_string_not_equal(message_string(&second, "revision"), revision);
    rig_await_telemetry(alarms.rig, "backlog", 0);
    support_assert_contains(history(&alarms, "--json").out, "\"again\""); /* while the daemon runs */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_sigterm_in_a_flood),
        RIG_TEST(test_sigkill_in_a_flood),
        RIG_TEST(test_power_cut_in_a_flood),
        RIG_TEST(test_broker_restart_in_a_flood),
        RIG_TEST(test_what_was_done_before_a_crash_is_not_repeated),
        RIG_TEST(test_a_failing_disk_costs_no_alarm_and_is_told),
        RIG_TEST(test_a_directory_that_cannot_be_made),
        RIG_TEST(test_a_damaged_database_is_set_aside_and_the_rest_is_saved),
        RIG_TEST(test_a_file_that_is_no_database),
        RIG_TEST(test_a_full_backlog_drops_the_oldest_of_the_busiest_topic),
        RIG_TEST(test_a_filter_that_was_removed_while_away_is_given_up),
        RIG_TEST(test_the_state_of_version_1_opens),
        RIG_TEST(test_history_is_kept_only_where_it_is_set),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
