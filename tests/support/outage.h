/* Steps that the tests of broker faults share. */
#ifndef TESTS_SUPPORT_OUTAGE_H
#define TESTS_SUPPORT_OUTAGE_H

#include "tests/support/rig.h"

#define QUICK_RECONNECT "mqtt.max_reconnect_delay: 50ms\n"

/* Starts a daemon with the endless model on a broker such as "ssl://localhost", and waits for nothing. */
void outage_spawn(struct rig *rig, const char *url_start, int port, const char *yaml,
                  const char *environment);
/* Waits for the status `up`, and for an answer. */
void outage_assert_up(struct rig *rig);
/* Kills the broker if it runs, and starts it. The daemon is held until the client has subscribed again. */
void outage_restart_broker(struct rig *rig);

/* Returns when the daemon has accepted some requests, which end by themselves a little later. It needs
 * ENDLESS_CONFIG. */
void outage_send_requests(struct rig *rig);
/* Waits for the final of each, and passes over repeats. */
void outage_collect_finals(struct rig *rig);

struct footprint {
    uint64_t heap_bytes; /* the resident set without files */
    int n_descriptors, n_threads;
};

/* cmocka's group setup, for programs that take footprints: a huge page would pass for 2 MiB of growth. */
int outage_avoid_huge_pages(void **state);
/* Of a daemon that is connected. */
struct footprint outage_footprint(const struct rig *rig);
/* No more descriptors or threads than before, and hardly more memory, which a sanitizer's is not held to. */
void outage_assert_flat(const struct rig *rig, struct footprint before);

#endif
