/* The watchdog is fed while the worker is idle or advances, whatever the other threads do, and only then. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "tests/support/endless.h"
#include "tests/support/fake_systemd.h"
#include "tests/support/rig.h"

#define PERIOD_MS 400
#define PING "WATCHDOG=1"

static struct fake_systemd manager;

static struct rig *start_watched(void **state, const char *variables)
{
    struct rig *rig = rig_start_broker(state, NULL);
    manager = fake_systemd_open(false);
    rig->daemon = daemon_spawn(
        daemon_configure(support_endless_model(false), rig->broker.url, ENDLESS_CONFIG),
        support_format("%s WATCHDOG_USEC=%d %s", manager.environment, PERIOD_MS * 1000, variables));
    fake_systemd_await(&manager, "READY=1");
    daemon_await_status(&rig->broker, "up");
    return rig;
}

static int teardown(void **state)
{
    fake_systemd_close(&manager);
    return rig_teardown(state);
}

static void assert_fed(void)
{
    fake_systemd_drain(&manager, PING);
    for (int i = 0; i < 6; i++)
        fake_systemd_await(&manager, PING);
}

/* Stops one thread and no other, as a debugger does. */
static void freeze(pid_t thread)
{
    if (ptrace(PTRACE_SEIZE, thread, NULL, NULL) != 0) {
        print_message("skipped: ptrace: %s\n", strerror(errno));
        skip();
    }
    assert_int_equal(ptrace(PTRACE_INTERRUPT, thread, NULL, NULL), 0);
    assert_int_equal(waitpid(thread, NULL, __WALL), thread);
}

static void thaw(pid_t thread)
{
    assert_int_equal(ptrace(PTRACE_DETACH, thread, NULL, NULL), 0);
}

static pid_t find_worker(const struct rig *rig)
{
    const char *found = support_run("cd /proc/%d/task && grep -lx worker */comm", (int)rig->daemon.pid).out;
    support_assert_contains(found, "/comm");
    return (pid_t)strtol(found, NULL, 10);
}

/* Progress from before the freeze may still earn a ping or two. */
static int count_pings_in_silence(void)
{
    int n_pings = 0;
    while (n_pings < 6 && poll(&(struct pollfd){ manager.fd, POLLIN, 0 }, 1, 3 * PERIOD_MS) > 0)
        n_pings += fake_systemd_drain(&manager, PING);
    return n_pings;
}

static void test_stuck_worker_starves_it(void **state)
{
    struct rig *rig = start_watched(state, "");
    pid_t worker = find_worker(rig);
    for (int is_busy = 0; is_busy < 2; is_busy++) {
        if (is_busy)
            rig_occupy(rig, "long");
        assert_fed();
        freeze(worker);
        fake_systemd_drain(&manager, PING);
        int n_pings = count_pings_in_silence();
        daemon_await_log(&rig->daemon, "inference makes no progress");
        thaw(worker);
        assert_in_range(n_pings, 0, 2);
    }
    assert_fed();
}

static void test_fed_through_a_long_prefill_and_an_outage(void **state)
{
    struct rig *rig = start_watched(state, "");
    rig_send(rig, "long", support_format("\"prompt\": \"%s\"", rig_repeat(" 1", 100000)));
    rig_await_reading(rig);
    assert_fed();
    client_publish(&rig->client, MY_CANCELS, "long");
    struct test_message final = rig_expect(rig, "long", "cancelled");
    assert_null(message_find(&final, "text"));
    broker_stop(&rig->broker);
    daemon_await_log(&rig->daemon, "trying again");
    assert_fed();
}

/* A name lookup holds the MQTT library's lock, and so the main thread. A try fails if it catches that thread
 * with the lock that the worker needs. */
static void test_fed_while_the_main_thread_is_held_up(void **state)
{
    struct rig *rig = start_watched(state, "");
    int n_pings = 0;
    for (int n_tries = 0; n_tries < 6 && n_pings < 6; n_tries++) {
        freeze(rig->daemon.pid);
        fake_systemd_drain(&manager, PING);
        n_pings = count_pings_in_silence();
        thaw(rig->daemon.pid);
        assert_fed();
    }
    assert_true(n_pings >= 6);
}

static void test_watchdog_of_another_process_is_left_alone(void **state)
{
    start_watched(state, "WATCHDOG_PID=1");
    assert_int_equal(count_pings_in_silence(), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_stuck_worker_starves_it, rig_setup, teardown),
        cmocka_unit_test_setup_teardown(test_fed_through_a_long_prefill_and_an_outage, rig_setup, teardown),
        cmocka_unit_test_setup_teardown(test_fed_while_the_main_thread_is_held_up, rig_setup, teardown),
        cmocka_unit_test_setup_teardown(test_watchdog_of_another_process_is_left_alone, rig_setup, teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
