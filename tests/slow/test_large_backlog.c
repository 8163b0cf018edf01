/* The memory limit holds with 100,000 jobs waiting, and they are still there after a crash. */
#include <signal.h>

#include "tests/support/alarms.h"
#include "tests/support/endless.h"

#define N_JOBS 100000

static void test_a_large_backlog_stays_within_the_limit(void **state)
{
    struct alarms alarms = alarms_open(state, N_JOBS);
    alarms.environment = NULL; /* the real disk, since the other copies the file at each sync */
    struct rig *rig = alarms.rig;
    uint64_t limit_bytes = rig_start_at_smallest_limit(
        rig, support_endless_model(false), rig->broker.url,
        alarms_config(&alarms, "max_tokens: 400", "model.context: 512\nqueue.max_request_size: 1KiB"));
    while (alarms.n_sent < N_JOBS) {
        alarms_send(&alarms, N_JOBS / 20, ALARM_TOPICS);
        rig_await_telemetry(rig, "task_t_received_total", (double)alarms.n_sent);
    }
    rig_assert_serving(rig);
    struct test_message telemetry = rig_await_telemetry(rig, "lost_total", 0);
    assert_true(message_number(&telemetry, "backlog") > 0.95 * N_JOBS);
    assert_true(rig_has_sanitizer() || rig_memory(rig, "VmHWM") < limit_bytes);

    alarms_pause_daemon(&alarms);
    daemon_end(&rig->daemon, SIGKILL);
    alarms_respawn(&alarms);
    size_t n_answered = alarms.n_answered;
    telemetry = rig_await_telemetry(rig, "task_t_received_total", 0);
    assert_in_range(message_number(&telemetry, "backlog") + message_number(&telemetry, "task_t_done_total"),
                    N_JOBS - n_answered - 4, N_JOBS);
    alarms_collect(&alarms, n_answered + 20);
    assert_true(rig_has_sanitizer() || rig_memory(rig, "VmHWM") < limit_bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = { RIG_TEST(test_a_large_backlog_stays_within_the_limit) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
