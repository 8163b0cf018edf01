/* Alarms against results, around restarts of the daemon and the broker. */
#include "tests/support/alarms.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/support/endless.h"
#include "tests/support/outage.h"
#include "tests/support/process.h"

void alarms_connect(struct alarms *alarms)
{
    struct rig *rig = alarms->rig;
    client_close(&alarms->sender);
    client_close(&alarms->listener);
    client_close(&rig->client);
    alarms->sender = client_open(&rig->broker, true, NULL);
    alarms->listener = client_open(&rig->broker, true, "out/#");
    rig->client = client_open(&rig->broker, true, TEST_BASE "/response/#");
}

struct alarms alarms_open(void **state, size_t max_alarms)
{
    struct alarms alarms = { .sender.fd = -1, .listener.fd = -1, .disk = process_new_file("disk") };
    alarms.environment = support_format("FAULTY_DISK=%s LD_PRELOAD=%s ASAN_OPTIONS=verify_asan_link_order=0",
                                        alarms.disk, support_program("faulty_disk.so"));
    assert_int_equal(support_run("mkdir -p %s/synced", alarms.disk).status, 0);
    alarms.rig =
        rig_start_broker(state, support_format("persistence true\npersistence_location %s/", alarms.disk));
    alarms.ids = (void *)rig_repeat(" ", max_alarms * sizeof *alarms.ids);
    memset(alarms.ids, 0, max_alarms * sizeof *alarms.ids);
    alarms_connect(&alarms);
    return alarms;
}

const char *alarms_config(const struct alarms *alarms, const char *task, const char *yaml)
{
    return support_format(
        QUICK_RECONNECT
        "generation: {top_k: 8, stream: false}\ntelemetry.interval: 50ms\nstate.directory: %s/state\n"
        "tasks:\n  t: {subscribe: in/+, publish: 'out/{1}', %s}\n%s",
        alarms->disk, task, yaml);
}

void alarms_start_daemon(struct alarms *alarms, const char *task, const char *yaml)
{
    struct rig *rig = alarms->rig;
    rig->daemon = daemon_spawn(
        daemon_configure(support_endless_model(false), rig->broker.url, alarms_config(alarms, task, yaml)),
        alarms->environment);
    daemon_await_log(&rig->daemon, "ready");
    daemon_await_status(&rig->broker, "up");
}

void alarms_respawn(struct alarms *alarms)
{
    alarms->rig->daemon = daemon_spawn(alarms->rig->daemon.config_path, alarms->environment);
}

void alarms_send(struct alarms *alarms, size_t count, size_t n_topics)
{
    for (size_t end = alarms->n_sent + count; alarms->n_sent < end; alarms->n_sent++) {
        char topic[32], payload[64];
        snprintf(topic, sizeof topic, "in/%zu", alarms->n_sent % n_topics);
        snprintf(payload, sizeof payload, "%zu hot", alarms->n_sent);
        client_publish(&alarms->sender, topic, payload);
    }
}

/* Returns false for a message that is no result. */
static bool take_result(struct alarms *alarms)
{
    struct test_message result = client_receive(&alarms->listener);
    if (!result.json)
        return false;
    if (strcmp(message_string(&result, "type"), "done") != 0)
        fail_msg("%s", result.payload);
    size_t number = strtoul(message_string(&result, "input.payload"), NULL, 10);
    size_t topic = strtoul(result.topic + strlen("out/"), NULL, 10);
    assert_in_range(number, 0, alarms->n_sent - 1);
    assert_in_range(topic, 0, ALARM_TOPICS - 1);
    if (alarms->ids[number][0]) {
        assert_string_equal(message_string(&result, "id"), alarms->ids[number]);
        alarms->n_repeats++;
    } else {
        assert_in_range(number, alarms->next[topic], alarms->n_sent);
        alarms->next[topic] = number + 1;
        snprintf(alarms->ids[number], sizeof *alarms->ids, "%s", message_string(&result, "id"));
        alarms->n_answered++;
    }
    client_forget();
    return true;
}

void alarms_collect(struct alarms *alarms, size_t n_answered)
{
    while (alarms->n_answered < n_answered)
        take_result(alarms);
}

/* The broker takes one packet from each client in turn, so a mark may overtake as many as are on their way.
 */
void alarms_pause_daemon(struct alarms *alarms)
{
    kill(alarms->rig->daemon.pid, SIGSTOP);
    for (int n_quiet = 0; n_quiet < 64; n_quiet++) {
        client_publish(&alarms->sender, "out/mark", "mark");
        while (take_result(alarms))
            n_quiet = 0;
    }
}

void alarms_restart_daemon(struct alarms *alarms, int signal_number)
{
    assert_int_equal(daemon_end(&alarms->rig->daemon, signal_number),
                     signal_number == SIGTERM ? 0 : 128 + signal_number);
    alarms_send(alarms, 10, ALARM_TOPICS);
    alarms_respawn(alarms);
}

void alarms_cut_power(struct alarms *alarms)
{
    daemon_end(&alarms->rig->daemon, SIGKILL);
    assert_int_equal(
        support_run("cd %s && rm state/* && cp synced/state.db synced/state.db-wal state", alarms->disk)
            .status,
        0);
    alarms_send(alarms, 10, ALARM_TOPICS);
    alarms_respawn(alarms);
}

/* These clients have no sessions, so the daemon stands still until they are back. */
void alarms_restart_broker(struct alarms *alarms)
{
    struct rig *rig = alarms->rig;
    alarms_pause_daemon(alarms);
    process_end(rig->broker.pid, SIGTERM);
    broker_start(&rig->broker);
    alarms_connect(alarms);
    kill(rig->daemon.pid, SIGCONT);
}

void alarms_set_fault(const struct alarms *alarms, const char *name, bool is_set)
{
    const char *path = support_format("%s/%s", alarms->disk, name);
    if (is_set)
        support_write_file(path, "", 0);
    else
        unlink(path);
}

void alarms_await_trouble(const struct alarms *alarms, const char *text)
{
    struct test_client client = client_open(&alarms->rig->broker, true, TEST_BASE "/status");
    double start_ms = monotonic_ms();
    for (bool is_so = false; !is_so;) {
        struct test_message status = client_receive(&client);
        if (!process_keep_waiting(start_ms))
            fail_msg("%s", status.payload);
        is_so = text ? strstr(status.payload, text) != NULL
                     : message_number(&status, "up") > message_number(&status, "in_trouble");
    }
    client_close(&client);
}
