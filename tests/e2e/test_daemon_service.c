/* What a service manager provides and collects: cgroup limits, credentials, the log, and telemetry's keys. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/support/process.h"
#include "tests/support/reloading.h"
#include "tests/support/tiny.h"

#define SECRET "xyzzy"
#define LIMITED "memory.limit: 300MiB\ntelemetry.interval: 50ms"

static const char *tiny(void)
{
    return support_tiny_model("qwen3", "f32");
}

/* Words before a command that show it this directory as the cgroup file system, in a namespace of its own. */
static const char *in_cgroups(const char *directory)
{
    const char *wrapper =
        support_format("unshare -rm sh -c 'mount --bind %s /sys/fs/cgroup && exec \"$@\"' -", directory);
    if (support_run("mkdir -p %s/memory && %s true", directory, wrapper).status != 0) {
        print_message("skipped: mount namespaces are not allowed\n");
        skip();
    }
    return wrapper;
}

static void set_limit(const char *file, int n_mib)
{
    assert_int_equal(support_run("echo %d >%s", n_mib << 20, file).status, 0);
}

static void assert_limit(const struct rig *rig, int n_mib)
{
    struct test_message info =
        reloading_await_info(rig, "memory.limit_bytes", support_format("%d", n_mib << 20));
    assert_int_equal(message_number(&info, "memory.limit_bytes"), n_mib * MIB);
    assert_true(message_number(&info, "memory.total_bytes") <= n_mib * MIB);
}

/* The limit is at the top of the hierarchy, above the cgroup that the test runs in. */
static void assert_lower_limit_wins(void **state, const char *line, const char *name)
{
    if (support_run("grep -q '%s' /proc/self/cgroup", line).status != 0) {
        print_message("skipped: this machine has no such cgroup\n");
        skip();
    }
    const char *directory = process_new_file("cgroup"), *wrapper = in_cgroups(directory);
    const char *file = support_format("%s/%s", directory, name);
    struct rig *rig = rig_start_broker(state, NULL);
    const char *config = daemon_configure(tiny(), rig->broker.url, LIMITED);
    set_limit(file, 8);
    struct support_result result =
        support_run("timeout 60 %s %s -c %s", wrapper, support_program("slmd"), config);
    support_assert_contains(result.err, "the cgroup's limit, which is below memory.limit");
    assert_int_equal(result.status, 1);

    set_limit(file, 400);
    rig->daemon = daemon_spawn(config, wrapper);
    daemon_await_status(&rig->broker, "up");
    assert_limit(rig, 300);
    set_limit(file, 200);
    reloading_apply(rig, tiny(), LIMITED);
    daemon_await_log(&rig->daemon, "the cgroup's limit of 200 MiB is below memory.limit");
    rig_await_telemetry(rig, "limit_bytes", 200 * MIB);
    assert_limit(rig, 200);
    rig_assert_serving(rig);
}

static void test_lower_limit_of_cgroup_v2_wins(void **state)
{
    assert_lower_limit_wins(state, "^0::", "memory.max");
}

static void test_lower_limit_of_cgroup_v1_wins(void **state)
{
    assert_lower_limit_wins(state, ":memory:", "memory/memory.limit_in_bytes");
}

static struct rig *start_guarded_broker(void **state)
{
    return rig_start_broker(state, support_format("password_file %s", broker_make_passwords("gw", SECRET)));
}

static const char *configure_login(const struct rig *rig, const char *file, const char *yaml)
{
    return daemon_configure(tiny(), support_format("127.0.0.1:%d", rig->broker.second_port),
                            support_format("mqtt.username: gw\nmqtt.password_file: %s\n%s", file, yaml));
}

static void test_credential_comes_before_the_file_beside_the_configuration(void **state)
{
    struct rig *rig = start_guarded_broker(state);
    const char *directory = process_new_file("credentials");
    support_run("mkdir %s; echo " SECRET " >%s/password; echo wrong >%s", directory, directory,
                support_scratch("password"));
    const char *const spellings[] = { "password", "$CREDENTIALS_DIRECTORY/password",
                                      "${CREDENTIALS_DIRECTORY}/password" };
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        rig->daemon = daemon_spawn(configure_login(rig, spellings[i], ""),
                                   support_format("CREDENTIALS_DIRECTORY=%s", directory));
        daemon_await_log(&rig->daemon, "connected to");
        daemon_stop(&rig->daemon);
    }
    rig->daemon = daemon_spawn(configure_login(rig, "password", ""), "CREDENTIALS_DIRECTORY=/nonexistent");
    daemon_await_log(&rig->daemon, "the broker refused the connection");
}

static void test_journal_has_levels_and_no_prompt_or_secret(void **state)
{
    struct rig *rig = start_guarded_broker(state);
    support_run("echo " SECRET " >%s", support_scratch("secret"));
    const char *config = configure_login(rig, "secret",
                                         "generation: {system: " SECRET ", max_tokens: 24}\n"
                                         "tasks: {a: {subscribe: in, prompt: '" SECRET " {payload.text}'}}");
    rig->daemon =
        daemon_spawn(config, "sh -c 'exec env JOURNAL_STREAM=$(stat -L -c %d:%i /proc/$$/fd/2) \"$@\"' -");
    daemon_await_status(&rig->broker, "up");
    rig_send(rig, SECRET, "\"prompt\": \"" SECRET "\", \"" SECRET "\": 1");
    rig_expect(rig, SECRET, NULL);
    rig_send(rig, "2", "\"prompt\": " SECRET);
    rig_expect(rig, NULL, "bad_request");
    rig_send(rig, "3", "\"task\": \"" SECRET "\"");
    rig_expect(rig, "3", "unknown_task");
    client_publish(&rig->client, "in", SECRET);
    rig_expect(rig, NULL, "bad_request");
    const char *const mistakes[] = { "mqtt.password: " SECRET, "mqtt: {password: \"" SECRET };
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        reloading_send(rig, tiny(), mistakes[i]);
        reloading_await_lines(rig, "<3>reload failed", (int)i + 1);
    }
    broker_stop(&rig->broker);
    daemon_await_log(&rig->daemon, "<4>lost ");
    daemon_stop(&rig->daemon);

    char *log = support_read_file(rig->daemon.log_path, NULL);
    assert_null(strstr(log, SECRET));
    support_assert_contains(log, "<6>ready after");
    assert_string_equal(support_run("grep -v '^<[346]>[a-z0-9]' %s", rig->daemon.log_path).out, "");
}

/* Every task has five warnings. */
static const char *noisy_tasks(void)
{
    const char *yaml = "tasks:\n";
    for (int i = 0; i < 60; i++)
        yaml = support_format("%s  t%d: {schema: {type: object, a: 1, b: 1, c: 1, d: 1, e: 1}}\n", yaml, i);
    return yaml;
}

static void test_flood_of_lines_is_cut_short_but_for_errors(void **state)
{
    (void)state;
    const char *config = daemon_configure(tiny(), broker_new(NULL).url,
                                          support_format("%s  last: {documents: absent.db}", noisy_tasks()));
    const char *log = support_run("%s -c %s --check", support_program("slmd"), config).err;
    int n_warnings = 0;
    for (const char *at = log; (at = strstr(at, "slmd: warning: ")); at++)
        n_warnings++;
    assert_in_range(n_warnings, 100, 201); /* it may take two windows */
    support_assert_contains(log, "tasks.last.documents");
}

/* The count comes with the first line after the flood's window, which a failed reload provides. */
static void test_lines_left_out_are_counted(void **state)
{
    struct rig *rig = rig_start(state, tiny(), noisy_tasks());
    daemon_await_log(&rig->daemon, "ready after");
    support_write_file(rig->daemon.config_path, "[", 1);
    const char *log = "";
    for (double start_ms = monotonic_ms(); !strstr(log, " lines were left out of the log\n");
         usleep(250000)) {
        assert_true(process_keep_waiting(start_ms));
        kill(rig->daemon.pid, SIGHUP);
        log = support_read_file(rig->daemon.log_path, NULL);
    }
    const char *count = support_run("awk '/left out/ { print $3; exit }' %s", rig->daemon.log_path).out;
    assert_in_range(strtol(count, NULL, 10), 1, 210);
}

static void assert_keys(const struct test_message *telemetry, const char *pattern, const char *names,
                        bool present)
{
    for (char *rest = support_format("%s", names); rest;) {
        const char *name = strsep(&rest, " ");
        const char *key = *pattern ? support_format("%s_%s_total", pattern, name) : name;
        if ((json_is_number(message_find(telemetry, key)) != 0) != present)
            fail_msg("%s is %s: %s", key, present ? "missing" : "there", telemetry->payload);
    }
}

static void test_telemetry_has_every_key(void **state)
{
    static const char speeds[] = "ttft_p50_ms ttft_p95_ms prefill_tok_s decode_tok_s";
    struct rig *rig = rig_start(state, tiny(), "telemetry.interval: 50ms");
    struct test_message telemetry = rig_await_telemetry(rig, "requests_total", 0);
    assert_string_equal(message_string(&telemetry, "node"), TEST_NODE);
    assert_string_equal(message_string(&telemetry, "model"), "tiny-qwen3");
    assert_int_equal(strlen(message_string(&telemetry, "boot_id")), 16);
    assert_keys(
        &telemetry, "",
        "timestamp_ms uptime_s ready_ms rss_bytes peak_rss_bytes limit_bytes kv_used_bytes major_faults "
        "cpu_seconds_total reconnects_total queue_depth active_requests errors_total "
        "prompt_tokens_total cached_tokens_total completion_tokens_total",
        true);
    assert_keys(&telemetry, "errors",
                "bad_request too_large context_overflow unknown_task forbidden_topic no_sources busy expired "
                "cancelled shutting_down internal",
                true);
    assert_keys(&telemetry, "", "temperature_c",
                support_run("cat /sys/class/thermal/thermal_zone0/temp").status == 0);
    assert_keys(&telemetry, "", speeds, false);
    double ready_ms = message_number(&telemetry, "ready_ms");

    rig_assert_serving(rig);
    reloading_apply(rig, tiny(), "telemetry.interval: 50ms\nmodel.kv_type: q8_0");
    telemetry = rig_await_telemetry(rig, "requests_total", 1);
    assert_keys(&telemetry, "", speeds, true);
    assert_true(message_number(&telemetry, "ready_ms") == ready_ms);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_lower_limit_of_cgroup_v2_wins),
        RIG_TEST(test_lower_limit_of_cgroup_v1_wins),
        RIG_TEST(test_credential_comes_before_the_file_beside_the_configuration),
        RIG_TEST(test_journal_has_levels_and_no_prompt_or_secret),
        cmocka_unit_test(test_flood_of_lines_is_cut_short_but_for_errors),
        RIG_TEST(test_lines_left_out_are_counted),
        RIG_TEST(test_telemetry_has_every_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
