/* conf/telegraf.conf is valid TOML, and a real daemon publishes every topic and key that it names. */
#include <string.h>

#include "tests/support/rig.h"
#include "tests/support/tiny.h"

/* The topic and the next report on it that holds the text, as two words for the shell. */
static const char *report(const struct rig *rig, const char *leaf, const char *text)
{
    struct test_client client = client_open(&rig->broker, true, support_format(TEST_BASE "/%s", leaf));
    struct test_message message;
    do
        message = client_receive(&client);
    while (!strstr(message.payload, text));
    client_close(&client);
    const char *path = support_scratch(leaf);
    support_write_file(path, message.payload, message.n_bytes);
    return support_format("%s \"$(cat %s)\"", message.topic, path);
}

static struct support_result check(const char *path, const char *reports)
{
    return support_run("%s tests/e2e/check_telegraf.py %s %s", support_python(), path, reports);
}

static void the_daemon_reports_all_that_telegraf_collects(void **state)
{
    struct rig *rig =
        rig_start(state, support_tiny_model("qwen3", "f32"), "mqtt.pool: hall\ntelemetry.interval: 200ms\n");
    const char *telemetry = report(rig, "telemetry", "{");
    const char *info = report(rig, "info", "sha256");
    daemon_stop(&rig->daemon);
    const char *reports = support_format("%s %s %s", telemetry, info, report(rig, "status", "down"));

    struct support_result result = check("conf/telegraf.conf", reports);
    if (result.status != 0)
        fail_msg("%s%s", result.out, result.err);

    const char *changed = support_scratch("telegraf.conf");
    support_run("(sed 's/model_name/model_title/; s|/status|/state|' conf/telegraf.conf >%s)", changed);
    result = check(changed, reports);
    support_assert_contains(result.out, "slm/+/info has no text model_title");
    support_assert_contains(result.out, "slm/+/state has no text node");
}

int main(void)
{
    const struct CMUnitTest tests[] = { RIG_TEST(the_daemon_reports_all_that_telegraf_collects) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
