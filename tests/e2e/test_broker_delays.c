/* Two waits that paho would add to a quick answer. A busy machine fails neither test. */
#include <poll.h>
#include <stdlib.h>
#include <sys/syscall.h>

#include "base/util.h"
#include "tests/support/process.h"
#include "tests/support/rig.h"
#include "tests/support/tiny.h"

static struct rig *start_quiet(void **state)
{
    return rig_start(state, support_tiny_model("qwen3", "f32"), "telemetry.interval: 1h");
}

/* Nagle's algorithm would add 40 ms to every try, so one quick answer is enough. */
static void test_reply_does_not_wait_for_an_acknowledgement(void **state)
{
    struct rig *rig = start_quiet(state);
    for (int i = 0; i < 20; i++) /* a new connection acknowledges at once, and so would hide the wait */
        rig_assert_serving(rig);
    for (double start_ms = monotonic_ms();; assert_true(process_keep_waiting(start_ms))) {
        double sent_ms = monotonic_ms();
        rig_assert_serving(rig);
        if (monotonic_ms() - sent_ms < 30)
            return;
    }
}

/* paho would sleep for 100 ms after each idle second. A thread that only waits for a core shows no call. */
static void test_idle_receiver_does_not_sleep(void **state)
{
    struct rig *rig = start_quiet(state);
    const char *path =
        support_run("grep -l MQTTAsync_rcv /proc/%d/task/*/comm | sed s/comm$/syscall/ | tr -d '\\n'",
                    (int)rig->daemon.pid)
            .out;
    int n_asleep = 0, n_listening = 0;
    for (double start_ms = monotonic_ms(); n_listening < 300; poll(NULL, 0, 10)) {
        long call = strtol(support_read_file(path, NULL), NULL, 10);
        n_asleep = call == SYS_clock_nanosleep ? n_asleep + 1 : 0;
        n_listening += call > 0 && call != SYS_clock_nanosleep;
        assert_in_range(n_asleep, 0, 4);
        assert_true(monotonic_ms() - start_ms < PATIENCE_MS);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_reply_does_not_wait_for_an_acknowledgement),
        RIG_TEST(test_idle_receiver_does_not_sleep),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
