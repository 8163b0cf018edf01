/* Two waits that paho would add to a quick answer. Each test passes if any one of its tries is quicker than
 * that wait, so a busy machine only makes it try more often. */
#include <unistd.h>

#include "base/util.h"
#include "tests/support/process.h"
#include "tests/support/rig.h"
#include "tests/support/tiny.h"

#define QUICK_MS 30

/* Each request follows the daemon's last packet from the broker by the pause. */
static void assert_quick_after(void **state, useconds_t pause_us)
{
    struct rig *rig = rig_start(state, support_tiny_model("qwen3", "f32"), "telemetry.interval: 1h");
    for (int i = 0; i < 20; i++) /* a new connection acknowledges at once, and so would hide the wait */
        rig_assert_serving(rig);
    for (double start_ms = monotonic_ms();; assert_true(process_keep_waiting(start_ms))) {
        rig_assert_serving(rig);
        usleep(pause_us);
        double sent_ms = monotonic_ms();
        rig_assert_serving(rig);
        if (monotonic_ms() - sent_ms < QUICK_MS)
            return;
    }
}

/* Nagle's algorithm would take 40 ms. */
static void test_reply_does_not_wait_for_an_acknowledgement(void **state)
{
    assert_quick_after(state, 0);
}

/* paho's receiver would be asleep from 1.0 s to 1.1 s. */
static void test_request_after_an_idle_second_is_read_at_once(void **state)
{
    assert_quick_after(state, 1015000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_reply_does_not_wait_for_an_acknowledgement),
        RIG_TEST(test_request_after_an_idle_second_is_read_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
