/* Taking a broker away from a daemon, and checking how the daemon comes back. */
#include "tests/support/outage.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "base/util.h"
#include "tests/support/endless.h"
#include "tests/support/process.h"

#define N_REQUESTS 6 /* running and waiting */
#define MAX_GROWTH_BYTES (768 * KIB)

void outage_spawn(struct rig *rig, const char *url_start, int port, const char *yaml, const char *environment)
{
    const char *url = support_format("%s:%d", url_start, port);
    rig->daemon = daemon_spawn(daemon_configure(support_endless_model(false), url, yaml), environment);
}

void outage_assert_up(struct rig *rig)
{
    daemon_await_log(&rig->daemon, "connected to");
    daemon_await_status(&rig->broker, "up");
    rig_assert_serving(rig);
}

void outage_restart_broker(struct rig *rig)
{
    kill(rig->daemon.pid, SIGSTOP);
    client_close(&rig->client);
    broker_stop(&rig->broker);
    broker_start(&rig->broker);
    rig->client = client_open(&rig->broker, true, TEST_BASE "/response/#");
    kill(rig->daemon.pid, SIGCONT);
}

/* They come under another name than "me", so that a final which is repeated late disturbs no later step. */
void outage_send_requests(struct rig *rig)
{
    struct test_client witness = client_open(&rig->broker, true, TEST_BASE "/response/held/bad");
    for (int i = 0; i < N_REQUESTS; i++)
        rig_send_as(rig, "held", support_format("%d", i),
                    ENDLESS_REQUEST ", \"stream\": false, \"timeout_ms\": 2000");
    rig_send_as(rig, "held", "bad", "\"prompt\": 1"); /* requests are read in order */
    client_receive(&witness);
    client_close(&witness);
}

void outage_collect_finals(struct rig *rig)
{
    for (unsigned missing = (1u << N_REQUESTS) - 1; missing;) {
        struct test_message final = rig_next_final(rig);
        if (strcmp(message_string(&final, "id"), "bad") == 0)
            continue;
        assert_string_equal(message_string(&final, "error.code"), "expired");
        missing &= ~(1u << strtol(message_string(&final, "id"), NULL, 10));
    }
    client_close(&rig->client);
    rig->client = client_open(&rig->broker, true, MY_REPLIES "#");
}

int outage_avoid_huge_pages(void **state)
{
    (void)state;
    return prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
}

static int count_entries(const struct rig *rig, const char *directory)
{
    return (int)strtol(support_run("ls /proc/%d/%s | wc -l", (int)rig->daemon.pid, directory).out, NULL, 10);
}

struct footprint outage_footprint(const struct rig *rig)
{
    return (struct footprint){ rig_memory(rig, "RssAnon"), count_entries(rig, "fd"),
                               count_entries(rig, "task") };
}

/* A file may be open for a moment, so the counts get time to fall. */
void outage_assert_flat(const struct rig *rig, struct footprint before)
{
    struct footprint now = outage_footprint(rig);
    for (double start_ms = monotonic_ms();
         (now.n_descriptors > before.n_descriptors || now.n_threads > before.n_threads) &&
         process_keep_waiting(start_ms);)
        now = outage_footprint(rig);
    print_message("anonymous memory %.0f -> %.0f KiB, descriptors %d -> %d, threads %d -> %d\n",
                  (double)before.heap_bytes / KIB, (double)now.heap_bytes / KIB, before.n_descriptors,
                  now.n_descriptors, before.n_threads, now.n_threads);
    assert_in_range(now.n_descriptors, 3, before.n_descriptors);
    assert_in_range(now.n_threads, 1, before.n_threads);
    if (!rig_has_sanitizer())
        assert_in_range(now.heap_bytes, 0, before.heap_bytes + MAX_GROWTH_BYTES);
}
