/* conf/telegraf.conf against a real daemon, where Telegraf is installed. */
#include <signal.h>

#include "tests/support/process.h"
#include "tests/support/rig.h"
#include "tests/support/tiny.h"

static void telegraf_collects_all_three_reports(void **state)
{
    if (support_run("command -v telegraf").status != 0) {
        print_message("skipped: telegraf is not on the PATH\n");
        skip();
    }
    struct rig *rig = rig_start(state, support_tiny_model("qwen3", "f32"), "telemetry.interval: 200ms\n");
    rig_assert_serving(rig);
    const char *path = support_scratch("telegraf.conf");
    support_run("(sed -e 's/:1883/:%d/' -e '/^.agent.$/a flush_interval = \"1s\"' conf/telegraf.conf >%s)",
                rig->broker.port, path);
    struct test_daemon telegraf = { .log_path = process_new_file("telegraf.log") };
    support_write_file(telegraf.log_path, "", 0);
    telegraf.pid = process_spawn(support_format("telegraf --config %s", path), telegraf.log_path);
    daemon_await_log(&telegraf, "slmd,model=");
    daemon_await_log(&telegraf, "requests_total=1");
    daemon_await_log(&telegraf, "ttft_p95_ms=");
    daemon_await_log(&telegraf, "slmd_info,node=" TEST_NODE " ");
    daemon_await_log(&telegraf, "model_sha256=\"");
    daemon_await_log(&telegraf, "slmd_status,node=" TEST_NODE " ");
    daemon_stop(&rig->daemon);
    daemon_await_log(&telegraf, "reason=\"stopped\"");
    daemon_end(&telegraf, SIGTERM);
}

int main(void)
{
    const struct CMUnitTest tests[] = { RIG_TEST(telegraf_collects_all_three_reports) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
