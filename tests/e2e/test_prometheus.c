/* The text file of a real daemon, and the alerts that ship, both judged by promtool. */
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/support/outage.h"
#include "tests/support/process.h"
#include "tests/support/tiny.h"

#define TASKS                                                                                                \
    "tasks: {Hot-spot: {subscribe: a, prompt: '{payload}', max_tokens: 2}, hot_spot: {prompt: "              \
    "'{payload}'}}\n"

static const char *await_line(const char *path, const char *line)
{
    for (double start_ms = monotonic_ms();;) {
        const char *text = access(path, F_OK) == 0 ? support_read_file(path, NULL) : "";
        if (strstr(text, support_format("\n%s\n", line)))
            return text;
        if (!process_keep_waiting(start_ms))
            fail_msg("no line '%s' in:\n%s", line, text);
    }
}

static void assert_succeeds(const char *command)
{
    struct support_result result = support_run("(%s)", command);
    if (result.status != 0)
        fail_msg("%s:\n%s%s", command, result.out, result.err);
}

static void test_the_file_follows_the_daemon(void **state)
{
    const char *path = support_scratch("metrics/slmd.prom");
    mode_t mask = umask(077); /* as in the service */
    struct rig *rig = rig_start(state, support_tiny_model("qwen3", "f32"),
                                TASKS "telemetry: {interval: 50ms, textfile: metrics/slmd.prom}\n");
    umask(mask);
    struct test_message status = daemon_await_status(&rig->broker, "up");
    support_assert_contains(message_string(&status, "trouble"),
                            "cannot write telemetry.textfile: No such file");
    mkdir(support_scratch("metrics"), 0755);
    client_publish(&rig->client, "a", "hot");
    await_line(path, "slmd_trouble{node=\"gw\"} 0");
    await_line(path, "slmd_task_hot_spot_done_total{node=\"gw\",task=\"Hot-spot\"} 1");
    await_line(path, "slmd_task_hot_spot_done_total{node=\"gw\",task=\"hot_spot\"} 0");
    assert_succeeds(support_format("promtool check metrics <%s && test $(stat -c %%a %s) = 644", path, path));
    assert_succeeds(support_format("for name in $(grep -o 'slmd_[a-z_]*' conf/alerts.yaml); do "
                                   "grep -q ^$name %s || { echo $name; exit 1; }; done",
                                   path));
    broker_stop(&rig->broker);
    await_line(path, "slmd_connected{node=\"gw\"} 0");
    support_write_file(rig->daemon.config_path, "[", 1);
    kill(rig->daemon.pid, SIGHUP);
    support_assert_contains(await_line(path, "slmd_trouble{node=\"gw\"} 1"), "\nslmd_up{node=\"gw\"} 1\n");
    broker_start(&rig->broker);
    daemon_stop(&rig->daemon);
    await_line(path, "slmd_up{node=\"gw\"} 0");
    assert_string_equal(support_run("ls %s", support_scratch("metrics")).out, "slmd.prom\n");
}

static void test_the_file_replaces_no_other_kind(void **state)
{
    (void)state;
    const char *path = daemon_configure("model.gguf", "127.0.0.1", "telemetry.textfile: model.gguf");
    support_assert_contains(support_run("%s -c %s --check", support_program("slmd"), path).err,
                            "must end in .prom");
}

static void test_the_alerts(void **state)
{
    (void)state;
    assert_succeeds("promtool test rules tests/e2e/alerts_test.yaml");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_the_file_follows_the_daemon),
        cmocka_unit_test(test_the_file_replaces_no_other_kind),
        cmocka_unit_test(test_the_alerts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
