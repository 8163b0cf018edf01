/* SOAK_REQUESTS mixed requests, half under MQTT 5 and half under 3.1.1, with one fault after another; then a
 * quarter as many alarms.
 *
 * No id is used twice, nothing is retried, and the session is clean. A request that is sent while the daemon
 * is not connected never reaches it, so the proof is a count: whenever the daemon has nothing left to do, its
 * requests_total must equal the number of different ids whose finals have come here. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "tests/support/alarms.h"
#include "tests/support/endless.h"
#include "tests/support/outage.h"
#include "tests/support/process.h"

#define N_UNDER_WAY 48
#define MAX_FAULTS 120 /* in each half */
#define MIN_REQUESTS_PER_FAULT 80
#define IDLE_REPORTS 3 /* in a row, before requests without a final count as never having arrived */

struct soak {
    struct rig *rig;
    uint64_t random;
    bool *has_final; /* [max_sent] */
    size_t max_sent, n_sent, n_under_way, n_finals, n_done, n_repeats;
    int n_idle_reports;
    double progress_ms, n_reconnects;
};

static void listen_to_daemon(struct soak *soak)
{
    client_close(&soak->rig->client);
    soak->rig->client = client_open(&soak->rig->broker, true, TEST_BASE "/response/+/+");
    client_subscribe(&soak->rig->client, TEST_BASE "/telemetry");
}

/* Of every ten, one is cancelled, one has a deadline that it can hardly meet, and one is bad. */
static void send_request(struct soak *soak)
{
    static const char *const kinds[] = {
        "\"max_tokens\": 20", "\"max_tokens\": 20, \"timeout_ms\": 2",
        "\"top_p\": 2",       "\"stream\": true",
        "\"priority\": 5",    "\"stop\": \"e\"",
        "\"seed\": -1",       "\"schema\": {\"type\": \"boolean\"}, \"max_tokens\": 8",
        "\"temperature\": 0", "\"task\": \"note\""
    };
    assert_in_range(soak->n_sent, 0, soak->max_sent - 1);
    size_t number = soak->n_sent++, kind = number % COUNT_OF(kinds);
    unsigned client = support_random(&soak->random) % 16;
    char topic[64], payload[256];
    snprintf(topic, sizeof topic, TEST_BASE "/request/c%u", client);
    snprintf(payload, sizeof payload, "{\"id\": %zu, \"prompt\": \"%zu\", %s}", number, number, kinds[kind]);
    client_publish(&soak->rig->client, topic, payload);
    soak->n_under_way++;
    if (kind > 0)
        return;
    snprintf(topic, sizeof topic, TEST_BASE "/cancel/c%u", client);
    snprintf(payload, sizeof payload, "%zu", number);
    client_publish(&soak->rig->client, topic, payload);
}

static void take_final(struct soak *soak, const struct test_message *final)
{
    size_t number = strtoul(message_string(final, "id"), NULL, 10);
    assert_in_range(number, 0, soak->n_sent - 1);
    if (soak->has_final[number]) {
        soak->n_repeats++;
        return;
    }
    bool is_done = strcmp(message_string(final, "type"), "done") == 0;
    if (!is_done && number % 10 > 2 && !strstr(final->payload, "\"busy\""))
        fail_msg("%s", final->payload);
    soak->has_final[number] = true;
    soak->n_finals++;
    soak->n_done += is_done;
    soak->n_under_way -= soak->n_under_way > 0;
    soak->n_idle_reports = 0;
    soak->progress_ms = monotonic_ms();
}

static void take_telemetry(struct soak *soak, const struct test_message *telemetry)
{
    bool is_settled = message_number(telemetry, "requests_total") == (double)soak->n_finals &&
                      message_number(telemetry, "outbox_bytes") == 0;
    soak->n_idle_reports = is_settled ? soak->n_idle_reports + 1 : 0;
    soak->n_reconnects = message_number(telemetry, "reconnects_total");
    if (soak->n_idle_reports >= IDLE_REPORTS)
        soak->n_under_way = 0;
    if (monotonic_ms() - soak->progress_ms > PATIENCE_MS)
        fail_msg("no final has come since the %zuth: %s", soak->n_finals, telemetry->payload);
}

/* Returns whether it came from the daemon. */
static bool take_message(struct soak *soak)
{
    struct test_message message = client_receive(&soak->rig->client);
    bool is_daemons = strncmp(message.topic, TEST_BASE, strlen(TEST_BASE)) == 0 && message.json;
    if (is_daemons && message_find(&message, "requests_total"))
        take_telemetry(soak, &message);
    else if (is_daemons)
        take_final(soak, &message);
    client_forget();
    return is_daemons;
}

static void run_until(struct soak *soak, size_t n_finals)
{
    while (soak->n_finals < n_finals) {
        while (soak->n_under_way < N_UNDER_WAY)
            send_request(soak);
        take_message(soak);
    }
}

static void settle(struct soak *soak)
{
    for (soak->n_idle_reports = 0; soak->n_idle_reports < IDLE_REPORTS;)
        take_message(soak);
}

/* What a dying broker has acknowledged and not passed on is its own loss, so this one is first emptied. The
 * daemon stands still meanwhile, in the middle of its work. */
static void restart_broker(struct soak *soak)
{
    struct rig *rig = soak->rig;
    kill(rig->daemon.pid, SIGSTOP);
    for (int n_quiet = 0; n_quiet < 2 * N_UNDER_WAY;
         n_quiet++) { /* its loop takes one packet from each in turn */
        client_publish(&rig->client, TEST_BASE "/response/soak/mark", "mark");
        while (take_message(soak))
            n_quiet = 0;
    }
    broker_stop(&rig->broker);
    broker_start(&rig->broker);
    listen_to_daemon(soak);
    kill(rig->daemon.pid, SIGCONT);
}

/* Until the keep-alive has run out. */
static void freeze_broker(struct soak *soak)
{
    support_write_file(soak->rig->daemon.log_path, "", 0);
    kill(soak->rig->broker.pid, SIGSTOP);
    daemon_await_log(&soak->rig->daemon, "trying again");
    kill(soak->rig->broker.pid, SIGCONT);
}

static void steal_client_id(struct soak *soak)
{
    support_run("mosquitto_pub -h 127.0.0.1 -p %d -i slmd-" TEST_NODE " -t twin -n", soak->rig->broker.port);
}

/* Like a bad request, it has a number that ends in 2. */
static void send_oversized(struct soak *soak)
{
    static char payload[2 * MIB];
    while (soak->n_sent % 10 != 2)
        send_request(soak);
    memset(payload, 'a', sizeof payload - 1);
    payload[snprintf(payload, 64, "{\"id\": %zu, \"prompt\": \"", soak->n_sent++)] = 'a';
    client_publish(&soak->rig->client, MY_REQUESTS, payload);
}

static void reload(struct soak *soak)
{
    kill(soak->rig->daemon.pid, SIGHUP);
}

static void (*const faults[])(struct soak *soak) = {
    restart_broker, send_oversized, steal_client_id, reload,        send_oversized,
    restart_broker, reload,         steal_client_id, freeze_broker,
};

static size_t count_requests(void)
{
    const char *chosen = getenv("SOAK_REQUESTS");
    return chosen ? strtoul(chosen, NULL, 10) : 0;
}

/* The first fifth fills the prefix cache and the store of finals. */
static void soak_under(void **state, const char *version)
{
    size_t n_requests = count_requests() / 2;
    size_t n_faults = min_size(n_requests / MIN_REQUESTS_PER_FAULT, MAX_FAULTS);
    if (n_faults < COUNT_OF(faults))
        fail_msg("SOAK_REQUESTS must be at least %zu", 2 * COUNT_OF(faults) * MIN_REQUESTS_PER_FAULT);
    struct rig *rig = rig_start_broker(state, NULL);
    struct soak soak = { rig, .max_sent = 4 * n_requests, .progress_ms = monotonic_ms() };
    soak.has_final = test_calloc(soak.max_sent, sizeof *soak.has_final);
    listen_to_daemon(&soak);
    uint64_t limit_bytes = rig_start_at_smallest_limit(
        rig, support_endless_model(false), rig->broker.url,
        support_format(
            QUICK_RECONNECT
            "mqtt.session_expiry: 0\nmqtt.version: %s\nmqtt.keepalive: 1s\ntelemetry.interval: 50ms\n"
            "model.context: 512\nqueue.max_request_size: 1KiB\n"
            "generation: {max_tokens: 3, top_k: 8, stream: false}\ntasks: {note: {prompt: 'A {payload}'}}",
            version));
    struct footprint before = { 0 };
    for (size_t i = 0; i < n_faults; i++) {
        run_until(&soak, n_requests * (2 * i + 1) / (2 * n_faults));
        faults[i % COUNT_OF(faults)](&soak);
        if (i == max_size(n_faults / 5, COUNT_OF(faults) - 1)) {
            settle(&soak);
            before = outage_footprint(rig);
        }
    }
    run_until(&soak, n_requests);
    settle(&soak);

    uint64_t peak_bytes = rig_memory(rig, "VmHWM");
    print_message("MQTT %s: %zu faults, %.0f reconnects; %zu requests sent, %zu arrived and got their final, "
                  "%zu of those done; %zu finals repeated; VmHWM %.1f of %.0f MiB\n",
                  version, n_faults, soak.n_reconnects, soak.n_sent, soak.n_finals, soak.n_done,
                  soak.n_repeats, (double)peak_bytes / MIB, (double)limit_bytes / MIB);
    test_free(soak.has_final);
    assert_in_range(soak.n_done, soak.n_finals / 2, soak.n_finals);
    outage_assert_flat(rig, before);
    assert_true(rig_has_sanitizer() || peak_bytes < limit_bytes);
}

static void test_soak_under_5(void **state)
{
    soak_under(state, "5");
}

static void test_soak_under_3_1_1(void **state)
{
    soak_under(state, "3.1.1");
}

static void crash(struct alarms *alarms)
{
    alarms_restart_daemon(alarms, SIGKILL);
}

static void terminate(struct alarms *alarms)
{
    alarms_restart_daemon(alarms, SIGTERM);
}

static void fill_disk(struct alarms *alarms)
{
    alarms_set_fault(alarms, "full", true);
    alarms_send(alarms, 10, ALARM_TOPICS);
    alarms_await_trouble(alarms, "disk is full");
    alarms_collect(alarms, alarms->n_answered + 10);
    alarms_set_fault(alarms, "full", false);
    daemon_await_log(&alarms->rig->daemon, "works again");
}

/* Here the proof is direct: every alarm has its result. */
static void test_soak_of_alarms(void **state)
{
    void (*const alarm_faults[])(struct alarms *) = { crash, alarms_restart_broker, alarms_cut_power,
                                                      terminate, fill_disk };
    size_t n_alarms = count_requests() / 4,
           n_faults = min_size(n_alarms / MIN_REQUESTS_PER_FAULT, MAX_FAULTS / 2);
    struct alarms alarms = alarms_open(state, n_alarms + 20 * n_faults);
    uint64_t random = 0;
    alarms_start_daemon(&alarms, "max_tokens: 3", "");
    for (size_t i = 0; i < n_faults; i++) {
        alarms_collect(&alarms, alarms.n_sent / 2);
        alarms_send(&alarms, n_alarms / n_faults, ALARM_TOPICS);
        alarms_collect(&alarms, alarms.n_sent - 10 - support_random(&random) % (n_alarms / n_faults - 10));
        alarm_faults[i % COUNT_OF(alarm_faults)](&alarms);
        daemon_await_log(&alarms.rig->daemon, "connected");
    }
    alarms_collect(&alarms, alarms.n_sent);
    print_message("%zu faults; %zu alarms, %zu results, %zu repeats\n", n_faults, alarms.n_sent,
                  alarms.n_answered, alarms.n_repeats);
    rig_await_telemetry(alarms.rig, "backlog", 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = { RIG_TEST(test_soak_under_5), RIG_TEST(test_soak_under_3_1_1),
                                        RIG_TEST(test_soak_of_alarms) };
    return cmocka_run_group_tests(tests, outage_avoid_huge_pages, NULL);
}
