/* An input that crashes slmd gets an error, and stops no other. */
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "base/util.h"
#include "tests/support/alarms.h"
#include "tests/support/endless.h"
#include "tests/support/process.h"

/* Only a bound: how many it takes depends on what else is in work, and test_crashes.c counts them. */
#define MAX_CRASHES 20
#define N_POWER_CUTS 7
#define BARRED "has crashed slmd"
#define TASKS                                                                                                \
    "  p: {subscribe: bad, publish: error, encoding: latin1}\n"                                              \
    "  q: {subscribe: long, publish: error, max_tokens: 500000, stream: true}\nmodel.context: 1048576"

static void spawn(struct alarms *alarms, int boot, const char *environment)
{
    const char *id = support_format("%d\n", boot), *path = support_scratch("boot_id");
    support_write_file(path, id, strlen(id));
    alarms->rig->daemon = daemon_spawn(
        alarms->rig->daemon.config_path,
        support_format("%s BOOT_ID=%s LD_PRELOAD=%s:%s %s", alarms->environment, path,
                       support_program("faulty_disk.so"), support_program("poison.so"), environment));
}

/* No token of the last run comes after its will. */
static void respawn(struct alarms *alarms, int boot)
{
    struct rig *rig = alarms->rig;
    daemon_await_status(&rig->broker, "down");
    client_close(&rig->client);
    rig->client = client_open(&rig->broker, true, TEST_BASE "/response/#");
    spawn(alarms, boot, "");
}

static struct alarms start(void **state)
{
    struct alarms alarms = alarms_open(state, 100);
    alarms.rig->daemon.config_path = daemon_configure(support_endless_model(false), alarms.rig->broker.url,
                                                      alarms_config(&alarms, "max_tokens: 100", TASKS));
    spawn(&alarms, 1, "");
    daemon_await_status(&alarms.rig->broker, "up");
    return alarms;
}

/* Restarts the daemon as systemd would, until the client gets a message. A token of a stream kills it. */
static struct test_message restart_until_answer(struct alarms *alarms, struct test_client *client)
{
    struct rig *rig = alarms->rig;
    int n_crashes = 0;
    for (double start_ms = monotonic_ms(); poll(&(struct pollfd){ client->fd, POLLIN, 0 }, 1, 0) == 0;) {
        assert_true(process_keep_waiting(start_ms));
        if (poll(&(struct pollfd){ rig->client.fd, POLLIN, 0 }, 1, 0) > 0 &&
            strstr(client_receive(&rig->client).topic, "/stream"))
            kill(rig->daemon.pid, SIGKILL);
        if (waitpid(rig->daemon.pid, NULL, WNOHANG) == 0)
            continue;
        rig->daemon.pid = 0;
        assert_in_range(++n_crashes, 1, MAX_CRASHES);
        respawn(alarms, 1);
        start_ms = monotonic_ms();
    }
    assert_true(n_crashes > 0);
    return client_receive(client);
}

static void survive(void **state, const char *topic, const char *payload)
{
    struct alarms alarms = start(state);
    struct test_client errors = client_open(&alarms.rig->broker, true, "error");
    alarms_send(&alarms, 2, ALARM_TOPICS);
    client_publish(&alarms.sender, topic, payload);
    alarms_send(&alarms, 10, ALARM_TOPICS);
    struct test_message error = restart_until_answer(&alarms, &errors);
    support_assert_contains(message_string(&error, "error.message"), BARRED);
    assert_string_equal(message_string(&error, "input.payload"), payload);
    alarms_collect(&alarms, alarms.n_sent);
    alarms_await_trouble(&alarms, "crashes slmd");

    client_publish(&alarms.sender, topic, payload); /* as a device repeats its alarm */
    support_assert_contains(client_receive(&errors).payload, BARRED);
    client_close(&errors);
}

static void test_a_crash_while_a_message_is_read(void **state)
{
    survive(state, "bad", "venom");
}

static void test_a_crash_while_a_job_is_prepared(void **state)
{
    survive(state, "bad", "poison");
}

static void test_a_crash_while_a_job_runs(void **state)
{
    survive(state, "long", "go");
}

/* As when memory is short: no input is to blame, so the backlog must not be used up. */
static void test_crashes_at_every_input_condemn_few(void **state)
{
    struct alarms alarms = start(state);
    struct rig *rig = alarms.rig;
    struct test_client errors = client_open(&rig->broker, true, "error");
    for (int i = 0; i < 8; i++)
        client_publish(&alarms.sender, "bad", support_format("poison %d", i));
    for (int i = 0; i < 12; i++) {
        for (double start_ms = monotonic_ms(); waitpid(rig->daemon.pid, NULL, WNOHANG) == 0;)
            assert_true(process_keep_waiting(start_ms));
        spawn(&alarms, 1, i == 11 ? "MENDED=1" : "");
    }
    for (const char *result = ""; !strstr(result, "poison 7");) {
        result = client_receive(&errors).payload;
        assert_true(!strstr(result, BARRED) || strstr(result, "poison 0") || strstr(result, "poison 1"));
    }
    client_close(&errors);
}

/* Each run dies with that job alone in work. */
static void test_power_cuts_condemn_no_job(void **state)
{
    struct alarms alarms = start(state);
    struct rig *rig = alarms.rig;
    client_publish(&alarms.sender, "long", "go");
    for (int boot = 2; boot <= 1 + N_POWER_CUTS; boot++) {
        support_assert_contains(client_receive(&rig->client).topic, "/stream");
        daemon_end(&rig->daemon, SIGKILL);
        respawn(&alarms, boot);
    }
    support_assert_contains(client_receive(&rig->client).topic, "/stream");
    alarms_await_trouble(&alarms, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_a_crash_while_a_message_is_read), RIG_TEST(test_a_crash_while_a_job_is_prepared),
        RIG_TEST(test_a_crash_while_a_job_runs),        RIG_TEST(test_crashes_at_every_input_condemn_few),
        RIG_TEST(test_power_cuts_condemn_no_job),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
